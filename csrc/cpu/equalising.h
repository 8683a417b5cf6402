// Chooses each channel's factor for weights that are packed once, and so can afford a careful look.
// kernels/equalise.h does it quickly, for every product of training.
#pragma once

#include <functional>
#include <vector>

#include "cpu/executor.h"

namespace gptkern::cpu {

// A float32 matrix that is read a panel at a time, as [channel][32] with zeros past its last
// column. `out` has room for the channels rounded up to 16.
struct PanelSource {
  Index channels, columns;
  std::function<void(Index panel, float* out)> read;

  Index panels() const { return ceil_div(columns, kPanelColumns); }
  Index panel_floats() const { return round_up(channels, kChunkWords) * kPanelColumns; }
};

// What each channel's weights are like.
struct ChannelStatistics {
  std::vector<float> means;
  std::vector<float> sizes;  // root mean squares, about the means if `centred`
  std::vector<float> usual;  // the median of such sizes over groups of columns
};

ChannelStatistics measure_channels(Executor& executor, const PanelSource& source, bool centred);

// A few of the source's panels, evenly spread.
PanelSource sample_of(const PanelSource& source);

// Equalising by the weights' sizes lets a channel's precision follow its effect on the output.
// `norm` is the one that the inputs come from, if any. A `head` is also read as the embedding, or
// given a hook's rows, so every channel of it matters.
std::vector<float> equalising_factors(const ChannelStatistics& channels, const Format& format,
                                      const NormView& norm, bool head);

}  // namespace gptkern::cpu
