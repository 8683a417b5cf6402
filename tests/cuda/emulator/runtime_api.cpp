// CUDA's runtime over the emulator. Work runs at once, one call at a time. Calls are refused where
// the real ones would be, and tests can count them or make one fail.
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>

#include "block.h"
#include "launch.h"

using namespace emulator;

struct CUgraph_st {
  std::vector<Launch> launches;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  CUgraph_st* capture = nullptr;
};

namespace {

struct Machine {
  int driver;
  cudaDeviceProp card;  // without a name if there is none
  bool refuses_ptx = false;
};

// GPTKERN_EMULATOR_GPU chooses. Between them, the first two take every branch that depends on the
// card: few multiprocessors or many, little shared memory or much, mma or wgmma. With 12, products
// of a size that can be emulated get large tiles, small ones and splits along k.
const Machine& machine() {
  constexpr std::size_t kKiB = 1024, kMemory = std::size_t{2} << 30;
  static const std::map<std::string, Machine> machines = {
      {"ampere", {13000, {"Emulated Ampere", 8, 6, 2, 100 * kKiB, 99 * kKiB, kMemory}}},
      {"hopper", {13000, {"Emulated Hopper", 9, 0, 12, 228 * kKiB, 227 * kKiB, kMemory}}},
      {"turing", {13000, {"Emulated Turing", 7, 5, 40, 64 * kKiB, 64 * kKiB, kMemory}}},
      {"old-jit", {13000, {"Emulated Thor", 11, 0, 2, 228 * kKiB, 227 * kKiB, kMemory}, true}},
      {"none", {13000, {}}},
      {"old-driver", {11080, {}}},
      {"no-driver", {0, {}}}};
  const char* name = std::getenv("GPTKERN_EMULATOR_GPU");
  static const Machine chosen = machines.at(name ? name : "ampere");
  return chosen;
}

struct LoadedKernel : Kernel {
  std::size_t shared_limit = 48 << 10;  // until the kernel asks for more
};

struct Runtime {
  std::mutex mutex;
  std::map<void (*)(), LoadedKernel> kernels;
  std::map<std::string, long, std::less<>> calls;
  std::string failing;
  long failing_call = 0;
};

// Never destroyed, since models may be freed while the process exits.
Runtime& runtime = *new Runtime;
thread_local bool capturing = false;

template <class Body>
cudaError_t call(const char* name, Body body) {
  const std::lock_guard lock(runtime.mutex);
  if (++runtime.calls[name] == runtime.failing_call && runtime.failing == name) {
    return runtime.failing == "cudaMalloc" ? cudaErrorMemoryAllocation : cudaErrorUnknown;
  }
  return body() ? cudaSuccess : cudaErrorInvalidValue;
}

// For what would break a capture. Captured copies are allowed by CUDA, but not modelled.
template <class Body>
cudaError_t call_outside_capture(const char* name, Body body) {
  return capturing ? cudaErrorStreamCaptureUnsupported : call(name, body);
}

LoadedKernel& loaded(const void* kernel) {
  return *static_cast<LoadedKernel*>(const_cast<void*>(kernel));
}

bool is_hopper() { return machine().card.major == 9; }

bool copy_rows(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
               std::size_t bytes, std::size_t rows, cudaMemcpyKind kind) {
  const bool up = kind == cudaMemcpyHostToDevice;
  const std::size_t extent = (rows - 1) * (up ? to_pitch : from_pitch) + bytes;
  if (bytes > std::min(to_pitch, from_pitch) || !is_allocated(up ? to : from, extent)) return false;
  for (std::size_t row = 0; row < rows; ++row) {
    std::memcpy(static_cast<char*>(to) + row * to_pitch,
                static_cast<const char*>(from) + row * from_pitch, bytes);
  }
  return true;
}

}  // namespace

// For the tests, through ctypes.
#pragma GCC visibility push(default)
extern "C" {

long emulator_calls(const char* name) {
  const std::lock_guard lock(runtime.mutex);
  return runtime.calls[name];
}

// The call of `name` that follows `skipped` more will fail.
void emulator_fail(const char* name, int skipped) {
  const std::lock_guard lock(runtime.mutex);
  runtime.failing = name;
  runtime.failing_call = runtime.calls[name] + skipped + 1;
}

long emulator_bytes_allocated() {
  const std::lock_guard lock(runtime.mutex);
  return bytes_allocated();
}
}
#pragma GCC visibility pop

const void* emulator::register_kernel(const Kernel& kernel) {
  const std::lock_guard lock(runtime.mutex);
  return &runtime.kernels.try_emplace(kernel.code, LoadedKernel{kernel}).first->second;
}

const char* cudaGetErrorString(cudaError_t status) {
  switch (status) {
    case cudaErrorInvalidValue:
      return "invalid argument";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorStreamCaptureUnsupported:
      return "not allowed during a capture";
    default:
      return "unknown error";
  }
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = machine().driver;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (machine().driver < CUDART_VERSION) return cudaErrorInsufficientDriver;
  if (!machine().card.name) return cudaErrorNoDevice;
  return call(__func__, [&] { return *count = 1, true; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return call(__func__, [&] { return *properties = machine().card, device == 0; });
}

cudaError_t cudaGetDevice(int* device) {
  return call(__func__, [&] { return *device = 0, true; });
}

cudaError_t cudaSetDevice(int device) {
  return call(__func__, [&] { return device == 0; });
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  bool fits = true;
  const cudaError_t status = call_outside_capture(__func__, [&] {
    fits = bytes <= machine().card.totalGlobalMem - bytes_allocated();
    if (fits) *memory = allocate(bytes);
    return fits;
  });
  return fits ? status : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* memory) {
  return call_outside_capture(__func__, [&] { return release(memory); });
}

cudaError_t cudaMemGetInfo(std::size_t* unused, std::size_t* total) {
  return call(__func__, [&] {
    *total = machine().card.totalGlobalMem;
    *unused = *total - bytes_allocated();
    return true;
  });
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t) {
  return call_outside_capture(
      __func__, [&] { return is_allocated(memory, bytes) && std::memset(memory, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
  return call_outside_capture(__func__,
                              [&] { return copy_rows(to, bytes, from, bytes, bytes, 1, kind); });
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t bytes, std::size_t rows,
                              cudaMemcpyKind kind, cudaStream_t) {
  return call_outside_capture(
      __func__, [&] { return copy_rows(to, to_pitch, from, from_pitch, bytes, rows, kind); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return call(__func__, [&] { return *stream = new CUstream_st, true; });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return call(__func__, [&] { return delete stream, true; });
}

cudaError_t cudaStreamSynchronize(cudaStream_t) {
  return call_outside_capture(__func__, [] { return true; });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  if (machine().refuses_ptx) return cudaErrorUnsupportedPtxVersion;
  return call(__func__, [&] { return *attributes = {0, is_hopper() ? 90 : 80}, true; });
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  return call(__func__, [&] {
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return true;
    if (static_cast<std::size_t>(value) > machine().card.sharedMemPerBlockOptin) return false;
    loaded(kernel).shared_limit = value;
    return true;
  });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel,
                                void** arguments) {
  return call(__func__, [&] {
    const LoadedKernel& code = loaded(kernel);
    const auto* argument = static_cast<const std::byte*>(arguments[0]);
    const Launch launch{
        .kernel = &code,
        .argument = {argument, argument + code.argument_bytes},
        .blocks = config->gridDim.x,
        .threads = config->blockDim.x,
        .shared_bytes = config->dynamicSmemBytes,
        .early = config->numAttrs > 0 && config->attrs->val.programmaticStreamSerializationAllowed};
    if (launch.blocks < 1 || launch.blocks >= 1u << 31 || launch.threads < 1 ||
        launch.threads > 1024 || launch.shared_bytes > code.shared_limit ||
        code.argument_bytes > 4096 || (launch.early && !is_hopper())) {
      return false;
    }
    runtime.calls["early launch"] += launch.early;
    if (launch.threads % 32 != 0) fault("only whole warps are modelled");
    if (CUgraph_st* graph = config->stream->capture) {
      graph->launches.push_back(launch);
    } else {
      run_in_order({&launch, 1}, is_hopper());
    }
    return true;
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  return call_outside_capture(__func__, [&] {
    stream->capture = new CUgraph_st;
    return capturing = true;
  });
}

// A capture ends even when this fails.
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  capturing = false;
  *graph = stream->capture;
  stream->capture = nullptr;
  return call(__func__, [&] { return *graph != nullptr; });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph,
                                          unsigned long long) {
  return call(__func__, [&] { return *ready = new CUgraphExec_st{*graph}, true; });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t) {
  return call_outside_capture(__func__,
                              [&] { return run_in_order(ready->launches, is_hopper()), true; });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return call(__func__, [&] { return delete graph, true; });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
  return call(__func__, [&] { return delete ready, true; });
}
