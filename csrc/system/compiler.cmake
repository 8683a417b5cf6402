# The kernels use the vector extensions of GCC and Clang, which MSVC lacks. On Windows only Clang
# will do, since GCC there does not align the stack for the AVX registers that it spills.

# Messages are indented, so that CMake does not wrap them.
function(ask_for_clang problem)
  message(FATAL_ERROR " ${problem}\n"
    " On Windows, gptkern needs Clang's clang++, beside Visual Studio's C++ build tools. Run\n"
    "     winget install LLVM.LLVM\n"
    " and build again. If CXX is set, remove it, or set it to the path of clang++.exe.\n")
endfunction()

# Call before project(). Left alone, CMake would take MSVC's or MinGW's compiler first.
function(choose_compiler)
  if(NOT CMAKE_HOST_WIN32 OR CMAKE_CXX_COMPILER OR CMAKE_TOOLCHAIN_FILE OR DEFINED ENV{CXX})
    return()
  endif()
  # Neither LLVM's installer nor Visual Studio's puts it on the PATH.
  find_program(clang clang++ NO_CACHE
    PATHS "$ENV{ProgramFiles}/LLVM/bin" "$ENV{VCINSTALLDIR}/Tools/Llvm/x64/bin")
  if(NOT clang)
    ask_for_clang("clang++ was not found.")
  endif()
  set(CMAKE_CXX_COMPILER "${clang}" CACHE FILEPATH "The C++ compiler")
endfunction()

# Call after project().
function(check_compiler)
  if(NOT WIN32)
    return()
  elseif(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    set(problem "The compiler is ${CMAKE_CXX_COMPILER_ID}'s, which cannot build the kernels.")
  elseif(MSVC)
    set(problem "The compiler is clang-cl, which takes MSVC's options.")
  else()
    return()
  endif()
  set(refused "${CMAKE_CXX_COMPILER}")
  # Or the next build in this folder would keep this compiler, whatever has been installed.
  unset(CMAKE_CXX_COMPILER CACHE)
  file(REMOVE "${CMAKE_PLATFORM_INFO_DIR}/CMakeCXXCompiler.cmake")
  ask_for_clang("${problem} (${refused})")
endfunction()
