cmake_minimum_required(VERSION 3.24)
include(csrc/system/compiler.cmake)
choose_compiler()
project(gptkern LANGUAGES CXX)
check_compiler()

set(GPTKERN_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO (when nvcc is found), ON or OFF")
set(GPTKERN_ISAS "" CACHE STRING "Build only these instruction sets; empty builds all")
set(GPTKERN_TEST_BACKEND "" CACHE PATH "For tests: a folder that stands in for csrc/cuda")
option(GPTKERN_RECORD_ROUNDS "For the benchmark: time each task of the threads on request" OFF)
option(GPTKERN_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Link-time optimisation could inline wide instructions into code that every processor runs.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

# Without contraction, a multiply-add is fused only where the source says so, which keeps a
# token's bits the same on every path.
set(flags -Wall -Wextra -Wshadow -ffp-contract=off -fno-strict-aliasing -fno-math-errno
  -falign-loops=64)
if(GPTKERN_WERROR)
  list(APPEND flags -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
if(WIN32)
  # For Microsoft's libraries, which warn of getenv, and whose std::mutex would otherwise crash
  # if another package had loaded an older msvcp140.dll.
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS _DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR)
endif()

find_package(Threads REQUIRED)
add_library(gptkern_core STATIC
  csrc/core/beams.cpp csrc/core/decoder.cpp csrc/core/drafter.cpp csrc/core/forward.cpp
  csrc/core/generation.cpp csrc/core/history.cpp csrc/core/hooks.cpp csrc/core/logits.cpp
  csrc/core/model.cpp csrc/core/penalties.cpp csrc/core/scoring.cpp csrc/core/turn_lock.cpp
  csrc/core/sequence.cpp csrc/core/session.cpp csrc/core/shape.cpp csrc/core/weights.cpp
  csrc/core/gradients.cpp csrc/core/interrupt.cpp
  csrc/core/training/backward.cpp csrc/core/training/frozen_cache.cpp
  csrc/core/training/linear.cpp csrc/core/training/loss.cpp csrc/core/training/taped_pass.cpp
  csrc/core/training/parameters.cpp csrc/core/training/pass.cpp csrc/core/training/trainer.cpp
  csrc/system/cores.cpp csrc/system/mapping.cpp csrc/system/processor.cpp csrc/system/threads.cpp)
target_include_directories(gptkern_core PUBLIC csrc)
target_link_libraries(gptkern_core PUBLIC Threads::Threads)

add_subdirectory(csrc/cpu)

string(TOUPPER "${GPTKERN_CUDA}" cuda_choice)
if(NOT cuda_choice MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "GPTKERN_CUDA is ${GPTKERN_CUDA}; it should be AUTO, ON or OFF")
endif()
if(GPTKERN_TEST_BACKEND)
  add_subdirectory(${GPTKERN_TEST_BACKEND} test_backend)
else()
  include(csrc/cuda/find_nvcc.cmake)
  find_nvcc(${cuda_choice})
  if(cuda_obstacle STREQUAL "")
    enable_language(CUDA)
    add_subdirectory(csrc/cuda)
  elseif(cuda_choice STREQUAL "ON")
    message(FATAL_ERROR "GPTKERN_CUDA is ON, but ${cuda_obstacle}.")
  else()
    message(STATUS "Building without CUDA: ${cuda_obstacle}.")
  endif()
endif()
# pip hides a build's output, so device="cuda" gives the reason. It may quote a compiler.
file(CONFIGURE OUTPUT generated/cuda_obstacle.h @ONLY
  CONTENT "constexpr char kCudaObstacle[] = R\"reason(@cuda_obstacle@)reason\";\n")

set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(_engine
  csrc/bindings/generation.cpp csrc/bindings/hooks.cpp csrc/bindings/model.cpp
  csrc/bindings/module.cpp csrc/bindings/ops.cpp csrc/bindings/product_ops.cpp
  csrc/bindings/trainer.cpp)
target_include_directories(_engine PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(_engine PRIVATE gptkern_cpu)
# pybind11's own code is most of each file's time, so they compile as one. Tools want them apart.
if(NOT CMAKE_EXPORT_COMPILE_COMMANDS)
  set_target_properties(_engine PROPERTIES UNITY_BUILD ON)
endif()
if(TARGET gptkern_cuda)
  target_link_libraries(_engine PRIVATE gptkern_cuda)
  target_compile_definitions(_engine PRIVATE GPTKERN_CUDA)
endif()
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "\".*\"" version "${version}")
target_compile_definitions(_engine PRIVATE GPTKERN_VERSION=${version})
install(TARGETS _engine DESTINATION gptkern)
