// A model's weights, on the CPU.
#pragma once

#include <memory>
#include <vector>

#include "core/weights.h"
#include "cpu/shortlist.h"

namespace gptkern::cpu {

struct CpuLinear : Linear {
  Shared<PackedMatrix> matrix;
  // Made for drafting, and kept here so that models which share the matrix share this too.
  mutable Shared<Linear> rough;
};

struct CpuHead : CpuLinear {
  // Made when a token is first picked, so that scoring pays neither its time nor its memory.
  mutable Shared<QuantisedHead> quantised;
  mutable bool no_room_to_quantise = false;
  // A rough copy picks from the quantised head's estimates alone.
  bool estimates_only = false;
  // int8 moves the norm's shift into the matrix's bias. A hook on the norm must see it all the
  // same.
  std::vector<float> shift_in_bias;
};

struct CpuEmbedding : Embedding {
  Shared<PackedMatrix> tokens;  // a column for each; the head's own, if that is tied and not int8
  std::vector<float> positions;
};

inline const PackedMatrix& matrix_of(const Linear& linear) {
  return *static_cast<const CpuLinear&>(linear).matrix;
}

}  // namespace gptkern::cpu
