#include "core/hooks.h"

#include <algorithm>

namespace gptkern {

bool PassHooks::visit(std::initializer_list<Site> sites, Index layer, const Activations& x) const {
  const auto watched = [&](Site site) { return hooks_->watches(site, layer); };
  if (std::ranges::none_of(sites, watched)) return false;
  std::vector<float> values(x.rows * x.columns);
  backend_->read(x, values.data());
  const Index width = x.columns / std::ssize(sites);
  bool changed = false;
  for (Index part = 0; part < std::ssize(sites); ++part) {
    const Site site = sites.begin()[part];
    if (!watched(site)) continue;
    for (const Segment& segment : batch_->segments) {
      float* first = &values[segment.first_row * x.columns + part * width];
      changed |= hooks_->visit(site, layer, {first, segment.rows, width, x.columns, segment.start});
    }
  }
  if (changed) backend_->write(values.data(), x);
  return changed;
}

HeadInput PassHooks::final_norm(const Activations& x, const Head& head,
                                Workspace& workspace) const {
  if (!hooks_ || !hooks_->watches(Site::final_norm, 0)) return {x};
  const Activations normed = workspace.at(Workspace::Kind::normed, 0, x.rows);
  backend_->final_norm(x, head, normed);
  return visit({Site::final_norm}, 0, normed) ? HeadInput{normed, true} : HeadInput{x};
}

}  // namespace gptkern
