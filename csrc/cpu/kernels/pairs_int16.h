// What int16's paired products need for each run: whether they are exact, and what to take away.
//
// The weights' part is worked out from a piece of them just before many rows use it. That takes no
// memory, and decoding, which goes unpaired, reads nothing more.
#pragma once

#include "cpu/kernels/pairs.h"

namespace gptkern::cpu::GPTKERN_ISA {

// One run of a tile of rows, or of a panel.
struct RunSummary {
  Words own[kPanelVectors];  // for each line, the sum of its own pairs' products
  // For each channel: the largest size among the rows, or among the weights that are added to it.
  Halves peaks[kInt16RunChunks];
};
static_assert(sizeof(RunSummary) <= kRunSummaryWords * sizeof(Word));

// Those of the tile that begins at `row`.
inline RunSummary* row_summaries(const PackedLeft& left, Index chunks, Index row) {
  const Index runs = (chunks + kInt16RunChunks - 1) / kInt16RunChunks;
  return reinterpret_cast<RunSummary*>(left.run_summaries) + row / kTileRows * runs;
}

inline Halves larger_size(Halves peak, Words words) {
  const Halves size = Halves(words) < 0 ? -Halves(words) : Halves(words);
  return size > peak ? size : peak;
}

// Lane i of the result combines all the lanes of v[i].
template <class Combine>
[[gnu::always_inline]] inline Words combine_each(Words (&v)[kLanes], const Combine& combine) {
  GPTKERN_UNROLL
  for (int half = kLanes / 2; half > 0; half /= 2) {
    GPTKERN_UNROLL
    for (int i = 0; i < half; ++i) {
      const auto low = Floats(v[i]), high = Floats(v[i + half]);
      v[i] = combine(Words(interleave<0>(low, high)), Words(interleave<1>(low, high)));
    }
  }
  return v[0];
}

template <class Dot>
inline void summarise_rows(const Word* tile, Index rows, Index chunks, RunSummary* run) {
  for (Index chunk = 0; chunk < chunks; chunk += kInt16RunChunks, ++run) {
    Words own[kLanes] = {};
    for (Index c = 0; c < lesser(kInt16RunChunks, chunks - chunk); ++c, tile += kTileChunkWords) {
      Halves peak{};
      GPTKERN_UNROLL
      for (int r = 0; r < kTileRows; ++r) {
        const Words words = r < rows ? load<Words>(tile + r * kChunkWords) : Words{};
        own[r] = Words(add_own_pairs<Dot>(Ints(own[r]), words));
        peak = larger_size(peak, words);
      }
      run->peaks[c] = peak;
    }
    run->own[0] = combine_each(own, [](Words a, Words b) { return a + b; });
  }
}

template <class Dot>
inline void summarise_columns(const Word* words, Index plane_words, Index chunks,
                              RunSummary* runs) {
  for (Index chunk = 0; chunk < chunks; ++chunk, words += kPlaneChunkWords) {
    RunSummary& run = runs[chunk / kInt16RunChunks];
    Words peaks[kLanes] = {};
    GPTKERN_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      auto own = typename Dot::Sums(chunk % kInt16RunChunks == 0 ? Words{} : run.own[v]);
      GPTKERN_UNROLL
      for (int word = 0; word < 2 * kChunkPairs; word += 2) {
        const Words b0 = load<Words>(words + word_at(word, plane_words) + v * kLanes);
        const Words b1 = load<Words>(words + word_at(word + 1, plane_words) + v * kLanes);
        own = Dot::add(own, b0, b1);
        peaks[word] = Words(larger_size(Halves(peaks[word]), b1));
        peaks[word + 1] = Words(larger_size(Halves(peaks[word + 1]), b0));
      }
      run.own[v] = Words(own);
    }
    run.peaks[chunk % kInt16RunChunks] = Halves(combine_each(peaks, [](Words a, Words b) {
      return Words(Halves(a) > Halves(b) ? Halves(a) : Halves(b));
    }));
  }
}

// A tile's runs, from its first.
struct TileRuns {
  const RunSummary *rows, *columns;
  Word paired;  // a bit for each. Found beforehand, so that a wrong guess at one costs little

  template <class Dot>
  static TileRuns of(const RunSummary* rows, const RunSummary* columns, Index chunks) {
    Word paired = 0;
    for (Index run = 0; run < chunks / kInt16RunChunks; ++run) {
      Words sums{};
      for (Index c = 0; c < kInt16RunChunks; ++c) {
        sums |= Dot::plus(Words(rows[run].peaks[c]), Words(columns[run].peaks[c]));
      }
      paired |= Word{!Dot::any_negative(sums)} << run;
    }
    return {rows, columns, paired};
  }

  // If the next run can go in pairs, starts its sums at what must be taken away.
  template <int Rows>
  [[gnu::always_inline]] bool start(Ints (&sums)[Rows][kPanelVectors]) {
    const RunSummary &left = *rows++, &right = *columns++;
    const bool fits = paired % 2 == 1;
    paired /= 2;
    if (!fits) return false;
    GPTKERN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Words row = splat(load<Word>(reinterpret_cast<const Word*>(left.own) + r));
      GPTKERN_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) sums[r][v] = Ints(-right.own[v] - row);
    }
    return true;
  }
};

}  // namespace gptkern::cpu::GPTKERN_ISA
