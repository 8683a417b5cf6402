// Looking at a pass's activations, and changing them, between its calls. The backward pass has the
// same sites, at which hooks see the activations' gradients.
#pragma once

#include <initializer_list>

#include "core/device.h"

namespace gptkern {

// In the order of a pass. Each layer has all but the last, which counts as a site of layer 0.
enum class HookSite {
  resid_pre,
  q,
  k,
  v,
  pattern,
  z,
  attn_out,
  resid_mid,
  mlp_pre,
  mlp_post,
  mlp_out,
  resid_post,
  final_norm
};
constexpr Index kHookSites = static_cast<Index>(HookSite::final_norm) + 1;

// What a hook sees of one sequence, in host memory.
struct HookedRows {
  float* data;
  Index rows, columns, stride;
  Index first_position;
  Index text;  // see Segment
};

class Hooks {
 public:
  virtual ~Hooks() = default;

  virtual bool watches(HookSite site, Index layer) const = 0;
  // Returns whether it changed the rows.
  virtual bool visit(HookSite site, Index layer, const HookedRows& rows) const = 0;
};

// The hooks of one pass. With none, each call costs a comparison.
class PassHooks {
 public:
  // `hooks` may be null.
  PassHooks(const Hooks* hooks, Device& device, const Batch& batch)
      : hooks_(hooks), device_(device), batch_(batch) {}

  bool any() const { return hooks_ != nullptr; }
  bool watches(HookSite site, Index layer) const { return hooks_ && hooks_->watches(site, layer); }

  // Shows `x` to the hooks, a segment at a time. Several sites share its columns equally.
  // Returns whether it changed.
  bool operator()(std::initializer_list<HookSite> sites, Index layer, const Matrix& x) const {
    return hooks_ && visit(sites, layer, x);
  }

  // Zeros for the batch's Pattern. Of these, the hooks see only each segment's own columns.
  Matrix pattern(Index heads) const;

 private:
  bool visit(std::initializer_list<HookSite> sites, Index layer, const Matrix& x) const;

  const Hooks* hooks_;
  Device& device_;
  const Batch& batch_;
  mutable Buffer pattern_;
};

}  // namespace gptkern
