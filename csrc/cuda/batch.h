// A batch as the kernels see it. It lives on the device, where each step advances it.
#pragma once

#include <span>
#include <vector>

#include "core/device.h"
#include "cuda/runtime.h"

namespace gptkern::cuda {

constexpr int kPage = kPagePositions;  // also the keys in a tile of attention
constexpr int kQueries = 64;           // in a tile of attention

struct DeviceRow {
  Token token;
  int position;
  int sequence;
};

// See Segment.
struct DeviceSequence {
  int first_row = 0;
  int rows = 0;
  int start = 0;
  int prefix_row = 0;
  int first_page = -1;  // in the page table; -1 without a cache
  int steps = 0;        // since the batch was uploaded
  std::uint64_t seed = 0;
  Index generated = 0;
};

// Up to kQueries consecutive queries of one sequence.
struct QueryTile {
  int sequence;
  int offset;  // the first stands at position start + offset
  int count;
  int query_row;
  int out_row;
};

struct DeviceBatch : Layout {
  std::span<DeviceRow> rows;
  std::span<DeviceSequence> sequences;
  std::span<const QueryTile> tiles;         // of every row
  std::span<const QueryTile> output_tiles;  // of the output rows
  std::span<void* const> pages;
  bool decoding = false;  // every sequence has one row and a cache
};

// Appends the queries of `whole`, however many, as tiles.
void add_tiles(std::vector<QueryTile>& tiles, const QueryTile& whole);

// One copy. Decoding batches with equally many sequences get the same addresses, and so can share
// a graph.
DeviceBatch upload_batch(Stream& stream, Array& array, const Batch& batch);

}  // namespace gptkern::cuda
