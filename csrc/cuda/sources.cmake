# Shared with the emulator in tests/cuda, which compiles the same files for the host.
set(cuda_host_sources batch.cpp device.cpp matrix.cpp pages.cpp runtime.cpp)
set(cuda_kernel_sources
  attention.cu attention_decode.cu attention_tensor.cu gelu.cu head.cu layer_norm.cu matmul.cu
  matmul_few_rows.cu pick.cu rows.cu softmax.cu)
list(TRANSFORM cuda_host_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
list(TRANSFORM cuda_kernel_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/kernels/)
