// What a device must do to run a model: the forward pass's calls, and all around them.
//
// A backend remembers nothing of a pass: each call is given its weights, its input and its output.
// It serves one call at a time. Calls may be asynchronous, except those that give results in host
// memory.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/batch.h"
#include "core/forward_calls.h"
#include "core/penalties.h"
#include "core/sampling.h"

namespace gptkern {

// Weights in host memory, valid only during the call that loads them.
struct LinearView {
  MatrixView weight;            // (in, out)
  const float* bias = nullptr;  // null is zero
  NormView norm;                // scale is null when there is no norm; otherwise shift is set too
};

// How much work a backend likes to have at once.
struct Capacity {
  Index batch_rows;   // a batch has at most this many rows, unless one sequence alone has more
  Index sequences;    // generated side by side
  Index positions;    // in all their pages together, unless one sequence alone needs more
  Index steps_ahead;  // the most that run_ahead takes in one call
};

// What the forward pass leaves for the head: a row for each of the batch's outputs.
struct HeadInput {
  Activations rows;
  bool normed = false;  // the head applies the final norm, unless a hook has needed it done before
};

class Backend : public ForwardCalls {
 public:
  virtual Capacity capacity() const = 0;

  // Weights.
  virtual Shared<Linear> load_linear(const LinearView& view) = 0;
  virtual Shared<Head> load_head(const LinearView& view) = 0;
  // `tied` is null, or the head that was loaded from `tokens`, whose storage may be shared.
  virtual Shared<Embedding> load_embedding(const MatrixView& tokens, const MatrixView& positions,
                                           const Head* tied) = 0;
  // What was loaded, in float32 only. A matrix comes back as (out, in).
  virtual std::vector<float> read(const Linear& linear, Linear::Part part) = 0;
  virtual std::vector<float> read(const Embedding& embedding, Embedding::Part part) = 0;
  // Less exact weights that are quicker to run and can only pick(). Null if there are none.
  virtual Shared<Weights> rough_copy(const Weights&) { return nullptr; }

  // Memory. A page's contents are undefined until they are written.
  virtual std::unique_ptr<Workspace> make_workspace() = 0;
  virtual std::vector<Page> make_pages(Index count) = 0;
  virtual void copy_page(const Page& from, Index positions, const Page& to) = 0;
  // To and from contiguous float32 rows in host memory.
  virtual void read(const Activations& x, float* out) = 0;
  virtual void write(const float* values, const Activations& x) = 0;

  // The head's norm by itself.
  virtual void final_norm(const Activations& in, const Head& head, const Activations& out) = 0;

  // The three uses of the head.
  virtual void logits(const HeadInput& in, const Head& head, float* out) = 0;
  // Scores targets[i] in row rows[i] of `in`. `rows` lists each row at least once, with first
  // appearances in increasing order. A row repeats when sequences share it but have different
  // targets. `marked` is null, or has a flag for each of the head's columns.
  virtual void score(const HeadInput& in, const Head& head, std::span<const int> rows,
                     const Token* targets, const bool* marked, TokenScore* out) = 0;
  // Picks a token, or kNanPick, for each row. A segment has several rows only where there is a
  // rough copy.
  virtual void pick(const Layout& layout, const HeadInput& in, const Head& head,
                    const Adjustments& adjustments, const Sampling& sampling, Token* out) = 0;

  // A forward pass and a pick, `steps` times over, feeding the tokens back without returning to the
  // host. Each segment has one row, and pages for all the steps. `out` is (steps, segments).
  // A backend whose steps_ahead is 1 is never asked.
  virtual void run_ahead(const Weights&, const Batch&, Workspace&, const Sampling&, Index /*steps*/,
                         Token* /*out*/) {}

  // How many picks have done without most of the head. Tests use it to see the shortcut taken.
  virtual Index screened_picks() const { return 0; }
};

}  // namespace gptkern
