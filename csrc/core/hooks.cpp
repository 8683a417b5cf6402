#include "core/hooks.h"

#include <algorithm>

namespace gptkern {
namespace {

Index keys_of(const Segment& segment) { return segment.start + segment.rows; }

Index most_keys(const Batch& batch) {
  return keys_of(std::ranges::max(batch.segments, {}, keys_of));
}

}  // namespace

Matrix PassHooks::pattern(Index heads) const {
  const Matrix weights =
      device_.reserve(pattern_, batch_.rows(), heads * most_keys(batch_), DType::float32);
  device_.clear(weights);
  return weights;
}

bool PassHooks::visit(std::initializer_list<HookSite> sites, Index layer, const Matrix& x) const {
  const auto watched = [&](HookSite site) { return hooks_->watches(site, layer); };
  if (std::ranges::none_of(sites, watched)) return false;
  std::vector<float> copy(device_.on_host() ? 0 : x.size());
  const Matrix values = copy.empty() ? x : host_matrix(copy.data(), x.rows, x.columns);
  if (!copy.empty()) device_.read(x, copy.data());
  const Index width = x.columns / std::ssize(sites);
  bool changed = false;
  for (Index part = 0; part < std::ssize(sites); ++part) {
    const HookSite site = sites.begin()[part];
    if (!watched(site)) continue;
    const Index heads = site == HookSite::pattern ? width / most_keys(batch_) : 0;
    for (const Segment& segment : batch_.segments) {
      const Index columns = heads > 0 ? heads * keys_of(segment) : width;
      float* first =
          static_cast<float*>(values.data) + segment.first_row * values.stride + part * width;
      changed |= hooks_->visit(
          site, layer, {first, segment.rows, columns, values.stride, segment.start, segment.text});
    }
  }
  if (changed && !copy.empty()) device_.write(copy.data(), x);
  return changed;
}

}  // namespace gptkern
