// For test_machine_code.py. Prints the blocks, threads, shared bytes and tile size of a launch, for
// each line "matmul ROWS COLUMNS ROW_BYTES MULTIPROCESSORS" or "decode SEQUENCES HEADS 0 0".
#include "cuda/kernels/launch_shapes.h"

#include <iostream>
#include <string>

int main() {
  using namespace gptkern::cuda;
  std::string kernel;
  for (gptkern::Index a, b, c, d; std::cin >> kernel >> a >> b >> c >> d;) {
    const auto [size, splits, grid] =
        kernel == "matmul" ? choose_tiling(a, b, c, d) : Tiling{0, 1, decode_attention_grid(a, b)};
    // The parts of a split must fit the room that is kept for them.
    if (splits > 1 && splits * a * round_up(b, 64) > most_split_sums(d)) return 1;
    std::cout << grid.blocks << ' ' << grid.threads << ' ' << grid.shared_bytes << ' ' << size
              << '\n';
  }
}
