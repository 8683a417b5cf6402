#!/usr/bin/env bash
# Builds gptkern with sanitizers, in build/sanitizers, and runs a command with that build:
#   bash tests/sanitizers/under.sh address python -m pytest tests/kernels
#   bash tests/sanitizers/under.sh thread python -m bench soak --minutes 1
# "address" includes undefined behaviour. GPTKERN_ISAS names the sets to build; the default is all.
# Needs Linux, g++, CMake, Ninja and pybind11.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
build=$checkout/build/sanitizers/$1

case $1 in
  address) library=libasan.so checks=address,undefined,float-cast-overflow ;;
  thread) library=libtsan.so checks=thread ;;
  *) echo "$1: the choices are address and thread" >&2 && exit 2 ;;
esac
shift

# pybind11 strips the other types of build.
cmake -S "$checkout" -B "$build" -GNinja --log-level=WARNING -DCMAKE_BUILD_TYPE=Debug \
  -DCMAKE_CXX_COMPILER=g++ -DGPTKERN_CUDA=OFF -DGPTKERN_ISAS="${GPTKERN_ISAS:-}" \
  -DGPTKERN_RECORD_ROUNDS=ON -DCMAKE_CXX_FLAGS_DEBUG="-O1 -g1" \
  -DCMAKE_CXX_FLAGS="-fsanitize=$checks -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS" \
  -DCMAKE_PROJECT_gptkern_INCLUDE="$checkout/tests/sanitizers/additions.cmake" \
  -DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$build/packages/gptkern" \
  -DPython_EXECUTABLE="$(command -v python)" -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" \
  >/dev/null
cmake --build "$build" -- --quiet >&2
tar -C "$checkout/python" --exclude='*.so' --exclude=__pycache__ -c . | tar -C "$build/packages" -x

# Reports go to files, so that none is lost in a process whose output a test captures.
reports=$(mktemp -d)
trap 'rm -r "$reports"' EXIT
options=log_path=$reports/report:halt_on_error=1:allocator_may_return_null=1
export ASAN_OPTIONS=$options:detect_leaks=0:quarantine_size_mb=64:malloc_context_size=8
export TSAN_OPTIONS=$options:die_after_fork=0:suppressions=$checkout/tests/sanitizers/threads.supp
# Beside AddressSanitizer, this one writes to stderr whatever it is told. Its abort gets the file.
export UBSAN_OPTIONS=$options:print_stacktrace=1:abort_on_error=1
ASAN_OPTIONS+=:handle_abort=1
export PYTEST_ADDOPTS="--capture=sys ${PYTEST_ADDOPTS:-}"
# NumPy and PyTorch hand work to their threads in ways that the sanitizer cannot see.
# OMP_NUM_THREADS would hold back gptkern's too.
export MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 PYTHONPATH=$build/packages
# Before a fork, pyarrow's allocator locks all its arenas, and ThreadSanitizer can follow 64 locks.
export JE_ARROW_MALLOC_CONF=narenas:1

# Python itself is not built with the sanitizer, whose library must come first, and see C++'s.
status=0
LD_PRELOAD="$(g++ -print-file-name=$library) $(g++ -print-file-name=libstdc++.so)" "$@" ||
  status=$?
# An allocation that a test means to be refused leaves a warning, which is no fault.
if grep -rhv 'WARNING: .*Sanitizer failed to allocate' "$reports" >&2; then exit 1; fi
exit "$status"
