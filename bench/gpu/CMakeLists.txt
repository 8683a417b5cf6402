# gptkern, and beside its engine a program that times kernels without copies to or from the host.
cmake_minimum_required(VERSION 3.24)
project(gptkern_gpu_bench LANGUAGES CXX)

add_subdirectory(../.. gptkern)
enable_language(CUDA)  # only now, so that it is the nvcc that gptkern chose
add_executable(time_kernels time_kernels.cpp)
target_compile_features(time_kernels PRIVATE cxx_std_20)
target_link_libraries(time_kernels PRIVATE gptkern_cuda)
