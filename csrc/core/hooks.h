// Looking at a pass's activations, and changing them, between the calls of the forward pass.
#pragma once

#include <initializer_list>

#include "core/backend.h"

namespace gptkern {

// In the order of a pass. Each layer has all but the last, which counts as a site of layer 0.
enum class Site { resid_pre, q, k, v, z, resid_mid, mlp_post, resid_post, final_norm };
constexpr Index kSites = 9;

// One sequence's activations at a site, in host memory.
struct SiteRows {
  float* data;
  Index rows, columns, stride;
  Index first_position;
};

class Hooks {
 public:
  virtual ~Hooks() = default;

  virtual bool watches(Site site, Index layer) const = 0;
  // Returns whether it changed the rows.
  virtual bool visit(Site site, Index layer, const SiteRows& rows) const = 0;
};

// The hooks of one pass. With none, each call costs a comparison.
class PassHooks {
 public:
  PassHooks() = default;
  // `hooks` may be null.
  PassHooks(const Hooks* hooks, Backend& backend, const Batch& batch)
      : hooks_(hooks), backend_(&backend), batch_(&batch) {}

  bool any() const { return hooks_ != nullptr; }

  // Shows `x` to the hooks, a segment at a time. Several sites share its columns equally.
  // Returns whether it changed.
  bool operator()(std::initializer_list<Site> sites, Index layer, const Activations& x) const {
    return hooks_ && visit(sites, layer, x);
  }

  // The head's input from the residual stream: itself, or its final norm as a hook has changed it.
  HeadInput final_norm(const Activations& x, const Head& head, Workspace& workspace) const;

 private:
  bool visit(std::initializer_list<Site> sites, Index layer, const Activations& x) const;

  const Hooks* hooks_ = nullptr;
  Backend* backend_ = nullptr;
  const Batch* batch_ = nullptr;
};

}  // namespace gptkern
