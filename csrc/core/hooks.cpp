#include "core/hooks.h"

#include <algorithm>

namespace gptkern {

bool PassHooks::visit(std::initializer_list<HookSite> sites, Index layer, const Matrix& x) const {
  const auto watched = [&](HookSite site) { return hooks_->watches(site, layer); };
  if (std::ranges::none_of(sites, watched)) return false;
  std::vector<float> values(x.rows * x.columns);
  device_.read(x, values.data());
  const Index width = x.columns / std::ssize(sites);
  bool changed = false;
  for (Index part = 0; part < std::ssize(sites); ++part) {
    const HookSite site = sites.begin()[part];
    if (!watched(site)) continue;
    for (const Segment& segment : batch_.segments) {
      float* first = &values[segment.first_row * x.columns + part * width];
      changed |= hooks_->visit(site, layer, {first, segment.rows, width, x.columns, segment.start});
    }
  }
  if (changed) device_.write(values.data(), x);
  return changed;
}

}  // namespace gptkern
