// The gradient's norm and the optimizer's update, shared out among the threads.
#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "core/parameters.h"
#include "core/process.h"
#include "cpu/workspace.h"

namespace gptkern::cpu {

// Cuts parameters into single rows that are each a task. The cuts do not depend on the threads.
inline std::vector<Parameter> pieces_of(std::span<const Parameter> parameters) {
  constexpr Index kPiece = 16384;
  std::vector<Parameter> pieces;
  for (const Parameter& p : parameters) {
    for (Index at = 0; at < p.size(); at += kPiece) {
      pieces.push_back({p.values + at, 1, std::min(kPiece, p.size() - at), p.gradient + at,
                        p.first_moment + at, p.second_moment + at, p.decays});
    }
  }
  return pieces;
}

inline double gradient_squares(Executor& executor, std::span<const Parameter> parameters) {
  const std::vector<Parameter> pieces = pieces_of(parameters);
  std::vector<float> sums(pieces.size());
  executor.run(std::ssize(pieces), 0, [&](Index i, float*) {
    sums[i] = executor.kernels.sum_of_squares(pieces[i].gradient, pieces[i].size());
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

inline void update(Executor& executor, std::span<const Parameter> parameters,
                   const AdamWStep& step) {
  const InterruptScope never_interrupted([] {});
  const std::vector<Parameter> pieces = pieces_of(parameters);
  executor.run(std::ssize(pieces), 0, [&](Index i, float*) {
    const Parameter& p = pieces[i];
    AdamWStep own = step;
    if (!p.decays) own.kept_weight = 1;
    executor.kernels.adamw(own, p.gradient, p.size(), p.values, p.first_moment, p.second_moment);
  });
}

}  // namespace gptkern::cpu
