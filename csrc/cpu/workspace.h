// The memory of a forward pass, on the CPU.
#pragma once

#include <array>
#include <vector>

#include "core/shape.h"
#include "cpu/executor.h"

namespace gptkern::cpu {

struct CpuLayout : Layout {
  const Batch* batch = nullptr;
  std::vector<Index> positions;   // of each row
  std::vector<std::byte*> pages;  // of all segments, end to end
};

inline Rows rows_of(const Activations& x) {
  return {static_cast<float*>(x.data), x.rows, x.stride};
}

// An odd number of cache lines, so that a tile's rows do not all fall in one set of the cache.
constexpr Index row_stride(Index columns) { return round_up(columns, 32) + 16; }

inline Rows reserve_rows(Scratch<float>& memory, Index rows, Index columns) {
  return {memory.reserve(rows * row_stride(columns)), rows, row_stride(columns)};
}

class CpuWorkspace : public Workspace {
 public:
  explicit CpuWorkspace(const Shape& shape) : shape_(shape) {}

  const Layout& lay_out(const Batch& batch) override {
    layout_.batch = &batch;
    layout_.positions.clear();
    layout_.pages.clear();
    for (const Segment& segment : batch.segments) {
      for (Index row = 0; row < segment.rows; ++row)
        layout_.positions.push_back(segment.start + row);
      for (const Page& page : segment.pages) layout_.pages.push_back(page.get());
    }
    return layout_;
  }

  Activations at(Kind kind, Index, Index rows) override {
    const Index columns = shape_.width(kind);
    const Rows x = reserve_rows(buffers_[static_cast<int>(kind)], rows, columns);
    return {x.data, rows, columns, x.stride};
  }

 private:
  Shape shape_;
  CpuLayout layout_;
  std::array<Scratch<float>, kKinds> buffers_;
};

}  // namespace gptkern::cpu
