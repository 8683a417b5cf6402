// The memory of one forward pass.
#pragma once

#include "core/batch.h"

namespace gptkern {

// A matrix in a device's memory, with a row for each token. It belongs to a workspace.
struct Activations {
  void* data = nullptr;
  Index rows = 0;
  Index columns = 0;
  Index stride = 0;  // in values
  DType dtype = DType::float32;
  // In training, the hidden layer has room of the same shape for its values before the activation.
  void* before_activation = nullptr;
};

// A batch in the form that a device's kernels read. Backends subclass it.
struct Layout {
  virtual ~Layout() = default;
};

class Workspace {
 public:
  enum class Kind {
    residual,  // emb_dim: the residual stream, always float32
    qkv,       // 3 * emb_dim
    attended,  // emb_dim: attention's output
    hidden,    // hidden_dim
    outputs,   // as `residual`, for the batch's output rows alone
    normed,    // as `residual`, after the final norm
  };
  static constexpr int kKinds = 6;
  enum class Stream { before_attention, before_mlp };

  virtual ~Workspace() = default;

  // Valid until the next call, and while `batch` is alive and unchanged.
  virtual const Layout& lay_out(const Batch& batch) = 0;
  // Room for `rows` rows, whose contents are undefined. Inference needs nothing of a layer once the
  // next has begun, so it gives every layer the same memory.
  virtual Activations at(Kind kind, Index layer, Index rows) = 0;
  // The pass is about to add to the residual stream. Training keeps a copy for the way back.
  virtual void keep(Stream, Index /*layer*/, const Activations&) {}
};

}  // namespace gptkern
