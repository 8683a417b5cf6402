# The default is not cached, since it follows nvcc's version.
set(GPTKERN_CUDA_ARCHITECTURES "" CACHE STRING "GPUs to compile for; empty is all that nvcc can")
if(GPTKERN_CUDA_ARCHITECTURES)
  set(cuda_architectures "${GPTKERN_CUDA_ARCHITECTURES}")
endif()

find_package(CUDAToolkit REQUIRED)
include(sources.cmake)

# CMake learnt this flag in 3.25.2, and Debian 12 has 3.25.1.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

add_library(gptkern_cuda STATIC ${cuda_host_sources} ${cuda_kernel_sources})
target_link_libraries(gptkern_cuda PUBLIC gptkern_core PRIVATE CUDA::cudart_static)
set_target_properties(gptkern_cuda PROPERTIES
  CUDA_ARCHITECTURES "${cuda_architectures}"
  CUDA_RUNTIME_LIBRARY Static
  CUDA_STANDARD 20
  CUDA_VISIBILITY_PRESET hidden
  POSITION_INDEPENDENT_CODE ON)

set(nvcc_flags --expt-relaxed-constexpr -Xcompiler=-Wall,-Wextra)
if(GPTKERN_WERROR)
  list(APPEND nvcc_flags --Werror=all-warnings)
endif()
target_compile_options(gptkern_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")
