# The kernels use the vector extensions of GCC and Clang, which MSVC lacks. On Windows only Clang
# will do, since GCC there does not align the stack for the AVX registers that it spills.

# Messages are indented, so that CMake does not wrap them.
function(ask_for_compiler problem)
  if(WIN32 OR CMAKE_HOST_WIN32)
    message(FATAL_ERROR " ${problem}\n"
      " On Windows, gptkern needs a recent clang++, beside Visual Studio's C++ build tools. Run\n"
      "     winget install LLVM.LLVM\n"
      " and build again. If CXX is set, remove it, or set it to the path of clang++.exe.\n")
  elseif(APPLE)
    message(FATAL_ERROR " ${problem}\n"
      " On macOS, gptkern needs Xcode 15 or later, or its command line tools, which need macOS 13.5.\n"
      " On an older macOS, install a wheel: see docs/install.md.\n")
  endif()
  message(FATAL_ERROR " ${problem}\n"
    " gptkern needs GCC 12 or Clang 14, or later, with a C++ library as recent. Set CXX to one.\n")
endfunction()

# Call before project(). Left alone, CMake would take MSVC's or MinGW's compiler first.
function(choose_compiler)
  if(CMAKE_CXX_COMPILER)
    set(compiler "${CMAKE_CXX_COMPILER}")
  elseif(NOT CMAKE_HOST_WIN32 OR CMAKE_TOOLCHAIN_FILE OR DEFINED ENV{CXX})
    set(compiler "$ENV{CXX}")
  else()
    # Neither LLVM's installer nor Visual Studio's puts it on the PATH.
    find_program(compiler clang++ NO_CACHE
      PATHS "$ENV{ProgramFiles}/LLVM/bin" "$ENV{VCINSTALLDIR}/Tools/Llvm/x64/bin")
    if(NOT compiler)
      ask_for_compiler("clang++ was not found.")
    endif()
    set(CMAKE_CXX_COMPILER "${compiler}" CACHE FILEPATH "The C++ compiler")
  endif()
  # For Windows, CMake insists on a compiler of resources, and looks for it only on the PATH.
  get_filename_component(folder "${compiler}" DIRECTORY)
  find_program(beside llvm-rc PATHS "${folder}" NO_DEFAULT_PATH NO_CACHE)
  if(beside)
    set(CMAKE_RC_COMPILER_INIT "${beside}" PARENT_SCOPE)
  endif()
endfunction()

# Call after project().
function(check_compiler)
  if(WIN32 AND NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    set(problem "The compiler is ${CMAKE_CXX_COMPILER_ID}'s, which cannot build the kernels.")
  elseif(MSVC)
    set(problem "The compiler is clang-cl, which takes MSVC's options.")
  else()
    # Apple's library lacks these until Xcode 15, and Microsoft's refuses a Clang that is too old.
    set(probe "${CMAKE_BINARY_DIR}/library_probe.cpp")
    file(WRITE "${probe}" "#include <algorithm>\n#include <bit>\n#include <span>\n"
      "int main() { int a[2]{}; std::ranges::stable_sort(std::span(a)); "
      "return std::bit_cast<int>(0.f); }\n")
    set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
    try_compile(compiled "${CMAKE_BINARY_DIR}" "${probe}" CXX_STANDARD 20 OUTPUT_VARIABLE printed)
    if(compiled)
      return()
    endif()
    string(REGEX MATCH "error:[^\n]*" complaint "${printed}")
    set(problem "The compiler cannot use the C++20 library. ${complaint}")
  endif()
  set(refused "${CMAKE_CXX_COMPILER}")
  # Or the next build in this folder would keep this compiler, whatever has been installed.
  unset(CMAKE_CXX_COMPILER CACHE)
  file(REMOVE "${CMAKE_PLATFORM_INFO_DIR}/CMakeCXXCompiler.cmake")
  ask_for_compiler("${problem} (${refused})")
endfunction()
