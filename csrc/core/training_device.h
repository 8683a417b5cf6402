// What a device must do to train.
//
// A name that starts with d_ is the gradient of the loss by what follows. Each backward call also
// works out the gradients of those of its parameters that train.
#pragma once

#include <memory>
#include <span>

#include "core/adamw.h"
#include "core/forward_calls.h"
#include "core/parameters.h"

namespace gptkern {

constexpr Token kNoTarget = -100;

constexpr bool trains_in(DType dtype) {
  return dtype == DType::float32 || dtype == DType::bfloat16;
}

// A workspace that keeps what the backward pass needs. Asked again, at() gives what the forward
// pass left there, except that of the hidden layer only `before_activation` lasts.
class Tape : public Workspace {
 public:
  virtual Activations kept(Stream stream, Index layer, Index rows) = 0;
  // Room for a gradient. All layers share it.
  virtual Activations gradient(Kind kind, Index rows) = 0;
};

struct PassOptions {
  double dropout = 0;          // its draws depend on each segment's seed
  Index first_kept_layer = 0;  // the tape forgets those below
  bool accumulate =
      false;  // adds to the parameters' gradients, where a step's first batch sets them
};

// One batch's way there and back.
class TrainingPass : public ForwardCalls {
 public:
  virtual Tape& tape() = 0;

  // The final norm, the head and the cross-entropy. Returns the sum of the losses of the rows that
  // have a target. Unless `d_in` is null, it goes back too, for `weight` times that sum.
  virtual double head_loss(const Activations& in, const Head& head, std::span<const Token> targets,
                           float weight, const Activations* d_in) = 0;

  // The final norm and the head, into host memory.
  virtual void head_logits(const Activations& in, const Head& head, float* out) = 0;

  // Makes the hidden layer again from its values before the activation.
  virtual void activate(Activation activation, const Activations& hidden) = 0;
  // Writes d_in. The residual stream's gradient passes through as it is.
  virtual void linear_add_backward(const Activations& in, const Linear& linear,
                                   const Activations& d_out, const Activations& d_in) = 0;
  // Adds to d_in, unless that is null. Uses up d_out.
  virtual void norm_linear_backward(const Activations& in, const Linear& linear,
                                    Activation activation, const Activations& out,
                                    const Activations& d_out, const Activations* d_in) = 0;
  virtual void attention_backward(Index layer, const Activations& qkv, const Activations& d_out,
                                  const Activations& d_qkv) = 0;
  // The reverse of gather_outputs, with zeros in the other rows.
  virtual void scatter_outputs(const Activations& in, const Activations& out) = 0;
  // Uses up d_out.
  virtual void embed_backward(const Embedding& embedding, const Activations& d_out) = 0;
};

// It serves one pass or call at a time.
class TrainingDevice {
 public:
  virtual ~TrainingDevice() = default;

  // A batch has at most this many rows, unless one sequence alone has more.
  virtual Index batch_rows() const = 0;
  // `batch` outlives the pass. Its segments start at position 0, and have no pages.
  virtual std::unique_ptr<TrainingPass> begin(const Batch& batch, const PassOptions& options) = 0;

  // None of these parameters is frozen.
  virtual double gradient_squares(std::span<const Parameter> parameters) = 0;
  // It cannot be interrupted: half an update would be no model at all.
  virtual void update(std::span<const Parameter> parameters, const AdamWStep& step) = 0;
};

}  // namespace gptkern
