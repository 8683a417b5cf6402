# CMake's own check_language(CUDA) keeps the reason for a failure to itself, tries neither C++20 nor
# the project's compiler, and caches "not found", so that to install nvcc afterwards changes nothing.

# Sets `cuda_obstacle` to why the CUDA back end cannot be built and what to do about it, or else to
# "". In that case it also sets `cuda_architectures`, and the two compilers for enable_language.
function(find_nvcc choice)
  if(WIN32)
    set(cuda_obstacle "nvcc on Windows works only with Microsoft's compiler, which cannot build \
gptkern. Use Linux, or WSL 2" PARENT_SCOPE)
    return()
  elseif(APPLE)
    set(cuda_obstacle "macOS has no CUDA. Use Linux" PARENT_SCOPE)
    return()
  elseif(choice STREQUAL "OFF")
    set(cuda_obstacle "GPTKERN_CUDA was OFF. Put nvcc on the PATH" PARENT_SCOPE)
    return()
  endif()

  if(CMAKE_CUDA_COMPILER)
    set(nvcc ${CMAKE_CUDA_COMPILER})
  elseif(NOT "$ENV{CUDACXX}" STREQUAL "")
    get_filename_component(nvcc "$ENV{CUDACXX}" PROGRAM PROGRAM_ARGS own_flags)
    set(absence "CUDACXX names $ENV{CUDACXX}, which was not found. Correct it")
  else()
    find_program(nvcc nvcc PATHS ENV CUDA_PATH PATH_SUFFIXES bin NO_CACHE)
    set(absence "nvcc was not found. Put it on the PATH")
  endif()
  if(NOT nvcc)
    set(cuda_obstacle "${absence}" PARENT_SCOPE)
    return()
  endif()

  # Programmatic dependent launch entered graphs in 12.3.
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE about ERROR_QUIET)
  if(NOT about MATCHES "release ([0-9]+\\.[0-9]+)")
    set(cuda_obstacle "${nvcc} did not run as nvcc does. Name a working one with CUDACXX" PARENT_SCOPE)
    return()
  endif()
  set(version ${CMAKE_MATCH_1})
  if(version VERSION_LESS 12.3)
    set(cuda_obstacle "${nvcc} is version ${version}. Put nvcc 12.3 or later first on the PATH"
      PARENT_SCOPE)
    return()
  endif()

  # Left alone, nvcc would take the PATH's gcc, whose library need not be that of the other files.
  set(host "$ENV{CUDAHOSTCXX}" ${CMAKE_CUDA_HOST_COMPILER} ${CMAKE_CXX_COMPILER})
  list(REMOVE_ITEM host "")
  list(GET host 0 host)
  separate_arguments(flags NATIVE_COMMAND "${own_flags} $ENV{CUDAFLAGS} ${CMAKE_CUDA_FLAGS}")
  set(probe ${CMAKE_BINARY_DIR}/nvcc_probe)
  file(WRITE ${probe}.cu "#include \"cuda/kernels/common.h\"\n")
  execute_process(
    COMMAND ${nvcc} ${flags} -ccbin ${host} -std=c++20 -arch=sm_80 --expt-relaxed-constexpr
      -I${CMAKE_CURRENT_FUNCTION_LIST_DIR}/.. -c ${probe}.cu -o ${probe}.o
    RESULT_VARIABLE failed OUTPUT_VARIABLE printed ERROR_VARIABLE printed)
  if(failed)
    string(REGEX MATCH "[^\n]*(error|fatal)[^\n]*" complaint "${printed}")
    if(NOT complaint)
      string(REGEX MATCH "[^\n]+" complaint "${printed}\n${failed}")
    endif()
    set(cuda_obstacle "nvcc ${version} could not compile C++20 with ${host} (${complaint}). \
Name a compiler that it supports with CUDAHOSTCXX" PARENT_SCOPE)
    return()
  endif()

  # Machine code also serves the later cards of its major version, such as 8.9 or 10.3. 90a adds
  # Hopper's wgmma, 100 and 120 are Blackwell, and any other card compiles the PTX.
  set(architectures 80-real 90a-real 90-virtual)
  if(version VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100-real 120-real)
  endif()
  set(cuda_architectures "${architectures}" PARENT_SCOPE)
  set(cuda_obstacle "" PARENT_SCOPE)
  set(CMAKE_CUDA_HOST_COMPILER ${host} PARENT_SCOPE)
  if("$ENV{CUDACXX}" STREQUAL "")
    set(CMAKE_CUDA_COMPILER ${nvcc} PARENT_SCOPE)
  endif()
endfunction()
