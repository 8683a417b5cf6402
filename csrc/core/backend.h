// What a device must do to run the forward pass in model.cpp.
//
// A backend serves one model, and one call at a time. What it loads and allocates is opaque to
// core. Calls may be asynchronous, except those that give results in host memory.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "core/batch.h"
#include "core/sampling.h"
#include "core/shape.h"

namespace gptkern {

// A matrix with its bias and, if it has one, the LayerNorm in front of it.
struct Linear {
  virtual ~Linear() = default;
};

// The final norm and the output matrix.
struct Head {
  virtual ~Head() = default;
};

// The token and position tables.
struct Embedding {
  virtual ~Embedding() = default;
};

// The activations of a pass, which the backend owns. Each has a row for each row of the batch.
enum class Buffer {
  stream,  // emb_dim: the residual stream, always float32
  qkv,     // 3 * emb_dim
  mixed,   // emb_dim: attention's output
  hidden,  // hidden_dim
};

// Weights in host memory, valid only during the call that loads them.
struct LinearView {
  MatrixView weight;            // (in, out)
  const float* bias = nullptr;  // null is zero
  NormView norm;                // scale is null when there is no norm; otherwise shift is set too
};

// How much work a backend likes to have at once.
struct Capacity {
  Index batch_rows;     // a batch has at most this many rows, unless one sequence alone has more
  Index sequences;      // generated side by side
  Index positions;      // in all their caches together, unless one sequence alone needs more
  Index steps_ahead;    // the most that run_steps takes in one call
  bool drafts = false;  // whether it has load_draft
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual Capacity capacity() const = 0;

  virtual std::unique_ptr<Linear> load_linear(const LinearView& view) = 0;
  virtual std::unique_ptr<Head> load_head(const LinearView& view) = 0;
  // `tied` is null, or the head that was loaded from `tokens`, whose storage may be shared.
  virtual std::unique_ptr<Embedding> load_embedding(const MatrixView& tokens,
                                                    const MatrixView& positions,
                                                    const Head* tied) = 0;
  // A rough copy that is quicker to run; see drafting.h.
  virtual std::unique_ptr<Linear> load_draft(const Linear&) { return nullptr; }
  // Makes what pick() needs to be quick on a draft batch.
  virtual void load_draft(const Head&) {}
  virtual std::unique_ptr<Cache> make_cache(Index positions) = 0;

  // Sets the batch that the calls below work on. It stays alive and unchanged until they end.
  virtual void begin(const Batch& batch) = 0;

  virtual void embed(const Embedding& embedding, Buffer out) = 0;
  // out = activation(norm(in) @ weight + bias)
  virtual void norm_linear(Buffer in, const Linear& linear, Buffer out, Activation activation) = 0;
  // Causal attention within each sequence; extends the caches.
  virtual void attention(Buffer qkv, Index layer, Buffer out) = 0;
  // out += in @ weight + bias
  virtual void linear_add(Buffer in, const Linear& linear, Buffer out) = 0;
  // Comes just before the last layer's attention. From here on `stream`, and all that is written,
  // holds only the batch's output rows; `qkv` keeps every row, for its keys and values.
  virtual void keep_outputs(Buffer stream) = 0;

  // The head's three consumers. Each takes the output rows.
  virtual void logits(Buffer stream, const Head& head, float* out) = 0;
  // Scores targets[i] in output row rows[i]. Every row comes up, and first in its turn; some may
  // come up again. `marked` is null, or has a flag for each of the head's columns.
  virtual void score(Buffer stream, const Head& head, std::span<const int> rows,
                     const Token* targets, const bool* marked, TokenScore* out) = 0;
  // Picks a token for each, for run_steps to return. Only checking guesses gives a sequence
  // several.
  virtual void pick(Buffer stream, const Head& head, const Sampling& sampling) = 0;

  // Runs `step`, a pass that ends in pick(sampling), and returns the tokens: (steps, outputs).
  // When `most` is above 1, every sequence has one row and a cache with room, and the backend may
  // feed the tokens back for up to `most` steps in all without returning to the host.
  virtual std::span<const Token> run_steps(Index most, const Sampling& sampling,
                                           const std::function<void()>& step) = 0;

  // Copies a buffer's rows to or from host memory, to look inside a pass.
  virtual void read(Buffer buffer, float* out) = 0;
  // Stands in for begin() and the blocks: logits() then takes these rows.
  virtual void write(Buffer stream, const float* values, Index rows) = 0;
};

}  // namespace gptkern
