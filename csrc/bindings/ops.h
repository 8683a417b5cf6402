// What the bindings of single kernels share.
#pragma once

#include <memory>
#include <mutex>

#include "bindings/arguments.h"
#include "cpu/device.h"

#ifdef GPTKERN_CUDA
#include "cuda/device.h"
#endif

namespace gptkern::bindings {

// Each Python thread keeps its own pool and working memory, so calls neither wait nor start
// threads.
struct Kept {
  TurnLock turn;  // refuses a call from a signal handler
  std::unique_ptr<Ops> cpu;
  int threads = 0;
};

// Python owns it, since Windows destroys a thread_local under a lock that the pool's threads need
// in order to end. A call shares it, since an exiting Python clears its daemon threads' state.
inline std::shared_ptr<Kept> kept_by_this_thread() {
  using Shared = std::shared_ptr<Kept>;
  constexpr const char* kKey = "gptkern.ops";
  PyObject* const state = PyThreadState_GetDict();
  if (state == nullptr) throw std::bad_alloc();
  if (PyObject* const found = PyDict_GetItemString(state, kKey)) {
    return *py::reinterpret_borrow<py::capsule>(found).get_pointer<Shared>();
  }
  Shared kept = std::make_shared<Kept>();
  py::handle{state}[kKey] =
      py::capsule(new Shared(kept), [](void* owner) { delete static_cast<Shared*>(owner); });
  return kept;
}

template <class Call>
void with_ops(const std::string& device, int threads, const Call& call) {
  const std::shared_ptr<Kept> kept = kept_by_this_thread();
  const Released released;
  if (is_cuda(device)) {
#ifdef GPTKERN_CUDA
    call(*cuda::make_ops());
#endif
    return;
  }
  const std::lock_guard lock(kept->turn);
  if (!kept->cpu || kept->threads != threads) kept->cpu = cpu::make_ops(threads);
  kept->threads = threads;
  call(*kept->cpu);
}

// An output without columns needs no work, however many rows it has.
inline Index rows_to_fill(const Array<float>& out) { return out.size() == 0 ? 0 : out.shape(0); }

// The result points into `chosen`, which gets a copy of `mask_index`.
inline AttentionProblem attention_problem(const Array<float>& q, const Array<float>& k,
                                          const Array<float>& v, bool causal,
                                          const std::optional<Array<bool>>& mask,
                                          const std::optional<Array<Index>>& mask_index,
                                          float scale, std::vector<Index>& chosen) {
  AttentionProblem p{};
  p.heads = q.shape(0);
  p.queries = q.shape(1);
  p.keys = k.shape(1);
  p.head_dim = q.shape(2);
  p.q = input(q, {p.heads, p.queries, p.head_dim});
  p.k = input(k, {p.heads, p.keys, p.head_dim});
  p.v = input(v, {p.heads, p.keys, p.head_dim});
  p.scale = scale;
  p.causal = causal;
  if (mask) {
    if (mask_index) chosen = copied(*mask_index);
    p.masks = mask->shape(0);
    p.mask_rows = mask->shape(1) == 1 ? 1 : p.queries;
    p.mask = input(mask, {p.masks, p.mask_rows, p.keys});
    p.mask_index = chosen.data();
    require(std::ssize(chosen) == p.heads &&
                std::ranges::all_of(chosen, [&](Index i) { return i >= 0 && i < p.masks; }),
            "mask_index does not name a mask for each head");
  }
  return p;
}

}  // namespace gptkern::bindings
