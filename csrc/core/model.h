// GPT-2: its weights, and the one forward pass that every use of them goes through.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/backend.h"
#include "core/drafting.h"
#include "core/process.h"

namespace gptkern {

// A tensor of a checkpoint, lent for as long as `owner` lives. A vector has one row.
struct Tensor {
  MatrixView view;
  std::shared_ptr<void> owner;  // null when the checkpoint has no such tensor
};

// Gives a tensor by its Hugging Face name.
using Fetch = std::function<Tensor(const std::string&)>;

// Cuts ids that lie end to end into rows, none of them empty.
std::vector<std::span<const Token>> split_rows(std::span<const Token> ids,
                                               std::span<const Index> lengths);

class Model {
 public:
  Model(Shape shape, std::unique_ptr<Backend> backend, const Fetch& fetch);

  const Shape& shape() const { return shape_; }
  Index n_outputs() const { return n_outputs_; }
  void check_ids(std::span<const Token> ids) const;

  // `out` has a row of n_outputs() for each id or, with `last_only`, for each of `rows`.
  void logits(std::span<const std::span<const Token>> rows, bool last_only, float* out);
  // Fills hidden (n_layers + 1, ids, emb_dim) and qkv (n_layers, ids, 3 * emb_dim).
  void trace(std::span<const Token> ids, float* hidden, float* qkv);
  // The final norm and the head alone.
  void project(const float* hidden, Index rows, float* out);

  // The loops in generation.cpp and scoring.cpp use the rest, and hold turn() while they do.
  TurnLock& turn() { return turn_; }
  Backend& backend() { return *backend_; }
  const Head& head() const { return *head_; }
  // Leaves the batch's output rows in Buffer::stream. `watch` is called with how many blocks ran.
  void forward(const Batch& batch, const std::function<void(Index)>& watch = nullptr);
  // Whether draft batches can run. The copy is made once the steps that could have used it, this
  // one included, and `steps_ahead` more are worth its making.
  bool ready_to_draft(Index steps_ahead);
  DraftAccount& draft_account() { return draft_account_; }

 private:
  struct Block {
    std::unique_ptr<Linear> qkv, attention_out, expand, contract;
  };

  void load_ends(const Fetch& fetch);
  void load_block(const Fetch& fetch, Index layer);

  Shape shape_;
  Index n_outputs_ = 0;
  TurnLock turn_;
  std::unique_ptr<Backend> backend_;  // outlives what it loaded
  std::unique_ptr<Head> head_;
  std::unique_ptr<Embedding> embedding_;
  std::vector<Block> blocks_;
  std::vector<Block> draft_blocks_;
  Index undrafted_steps_ = 0;
  bool draft_tried_ = false;
  DraftAccount draft_account_;
};

}  // namespace gptkern
