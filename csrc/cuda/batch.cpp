#include "cuda/batch.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "cuda/matrix.h"

namespace gptkern::cuda {
namespace {

// Lays vectors end to end, in the host's memory and in the device's.
class Parcel {
 public:
  template <class... T>
  Parcel(Stream& stream, Array& array, const std::vector<T>&... parts) {
    std::vector<std::byte> bytes;
    for (const auto part : {std::as_bytes(std::span(parts))...}) {
      bytes.insert(bytes.end(), part.begin(), part.end());
      bytes.resize(round_up(std::ssize(bytes), kAlignment));
    }
    // Slack, so that a slightly larger batch does not move it.
    next_ = array.reserve<std::byte>(stream, round_up(std::ssize(bytes), 1 << 16));
    stream.upload(next_, bytes.data(), std::ssize(bytes));
  }

  // To be called for each part in turn.
  template <class T>
  std::span<T> locate(const std::vector<T>& part) {
    const std::span located(reinterpret_cast<T*>(next_), part.size());
    next_ += round_up(located.size_bytes(), kAlignment);
    return located;
  }

 private:
  static constexpr Index kAlignment = 16;
  std::byte* next_;
};

}  // namespace

void add_tiles(std::vector<QueryTile>& tiles, const QueryTile& whole) {
  for (int done = 0; done < whole.count; done += kQueries) {
    tiles.push_back({whole.sequence, whole.offset + done, std::min(kQueries, whole.count - done),
                     whole.query_row + done, whole.out_row + done});
  }
}

DeviceBatch upload_batch(Stream& stream, Array& array, const Batch& batch) {
  std::vector<DeviceRow> rows;
  std::vector<DeviceSequence> sequences;
  std::vector<QueryTile> tiles, output_tiles;
  int first_output = 0;
  std::vector<void*> pages;
  bool decoding = true;
  for (const Segment& given : batch.segments) {
    const int index = std::ssize(sequences), first = given.first_row, count = given.rows;
    const int start = given.start, outputs = given.outputs, skipped = count - outputs;
    const int first_page = given.pages.empty() ? -1 : std::ssize(pages);
    const int prefix_row = given.prefix_row;
    sequences.push_back(
        {first, count, start, prefix_row, first_page, 0, given.seed, given.generated});
    for (int i = 0; i < count; ++i) rows.push_back({batch.tokens[first + i], start + i, index});
    add_tiles(tiles, {index, 0, count, first, first});
    add_tiles(output_tiles, {index, skipped, outputs, first + skipped, first_output});
    first_output += outputs;
    for (const Page& page : given.pages) pages.push_back(page.get());
    decoding = decoding && !given.pages.empty() && count == 1;
  }
  // Tiles with the most keys start first, so that short ones fill the end of the kernel.
  std::ranges::stable_sort(tiles, std::greater(), &QueryTile::offset);
  std::ranges::stable_sort(output_tiles, std::greater(), &QueryTile::offset);

  Parcel parcel(stream, array, rows, sequences, tiles, output_tiles, pages);
  DeviceBatch uploaded;
  uploaded.rows = parcel.locate(rows);
  uploaded.sequences = parcel.locate(sequences);
  uploaded.tiles = parcel.locate(tiles);
  uploaded.output_tiles = parcel.locate(output_tiles);
  uploaded.pages = parcel.locate(pages);
  uploaded.decoding = decoding;
  return uploaded;
}

}  // namespace gptkern::cuda
