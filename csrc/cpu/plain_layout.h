// A task of a float32 product of plain arrays. Like kernels.h, it holds only plain data.
#pragma once

#include "cpu/product_layout.h"

namespace gptkern::cpu {

// float32 is summed in runs of this many channels, and then the runs in order.
constexpr Index kFloatRun = 128;
// The left side goes by in groups of this many rows: whole tiles, and whole squares.
constexpr Index kGatheredRows = 48;

// How the tile reaches the right side.
enum class PlainWay {
  in_place,  // it is small, and stays in the first-level cache
  streamed,  // by few rows, in the order of memory
  turned,    // transposed, by very few rows
  copied,    // in pieces that stay in the second-level cache while many rows go by
};

struct PlainPieces {
  PlainWay way;
  Index depth, columns;  // of a piece of the right side
  Index gathers;         // the floats of scratch into which to transpose the left side, or 0
};

struct PlainBlock {
  Operand left, right;
  Output output;
  bool swapped;  // the output is the transpose of left @ right
  PlainPieces pieces;
  // Of a batch: how many floats further each product's sides lie, and from one output to the next.
  const Index *left_places = nullptr, *right_places = nullptr;
  Index count = 0, output_step = 0;
};

}  // namespace gptkern::cpu
