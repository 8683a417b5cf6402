# Stands in for csrc/cuda when GPTKERN_TEST_BACKEND names this folder: the same sources, compiled
# for the host, over the headers in include/.
include(${PROJECT_SOURCE_DIR}/csrc/cuda/sources.cmake)

# The emulator checks its own accesses, so only the code under test pays for the sanitizers.
add_library(emulator OBJECT
  block.cpp fiber.cpp instructions.cpp launch.cpp memory.cpp runtime_api.cpp tensor_cores.cpp)
target_include_directories(emulator PUBLIC include .)

# A kernel's stack stands for registers, whose arrays the bounds check covers.
set(sanitizers -fsanitize=address,alignment,bounds,shift,signed-integer-overflow)
add_library(sanitized INTERFACE)
target_compile_options(sanitized INTERFACE
  ${sanitizers} -fno-sanitize-recover=all --param=asan-stack=0 -O1 -g1 -Wno-unknown-pragmas)
target_link_options(sanitized INTERFACE ${sanitizers})

set_source_files_properties(${cuda_kernel_sources} faulty_kernels.cu PROPERTIES LANGUAGE CXX)
add_library(gptkern_cuda STATIC ${cuda_host_sources} ${cuda_kernel_sources})
target_link_libraries(gptkern_cuda PRIVATE emulator sanitized PUBLIC gptkern_core)

add_executable(faulty_kernels faulty_kernels.cu)
target_include_directories(faulty_kernels PRIVATE include .)
target_link_libraries(faulty_kernels PRIVATE gptkern_cuda sanitized)

# Optimised, the bindings would take longer to compile than everything here.
cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR} CALL target_compile_options _engine PRIVATE -O0)

add_executable(time_kernels ${PROJECT_SOURCE_DIR}/bench/gpu/time_kernels.cpp)
target_link_libraries(time_kernels PRIVATE gptkern_cuda)
