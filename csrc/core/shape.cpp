#include "core/shape.h"

#include <algorithm>
#include <limits>

#include "core/errors.h"

namespace gptkern {

void Shape::check() const {
  const auto in_range = [](Index size) {
    return size >= 1 && size <= std::numeric_limits<Token>::max();
  };
  require(std::ranges::all_of(std::initializer_list<Index>{vocab_size, context_length, emb_dim,
                                                           n_heads, hidden_dim, n_layers()},
                              in_range),
          "a size of the model is below 1 or above 2**31 - 1");
  require(emb_dim % n_heads == 0, "emb_dim is not a multiple of n_heads");
}

void Shape::check_ids(std::span<const Token> ids) const {
  require(std::ranges::all_of(ids, [&](Token id) { return id >= 0 && id < vocab_size; }),
          "an id is outside the vocabulary");
}

void Shape::check_rows(std::span<const std::span<const Token>> rows) const {
  for (const auto row : rows) {
    require(std::ssize(row) <= context_length, "a row is longer than the context");
    check_ids(row);
  }
}

}  // namespace gptkern
