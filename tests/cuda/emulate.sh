#!/usr/bin/env bash
# Builds gptkern over the emulator, in build/cuda-emulator, and runs a command with that build:
#   bash tests/cuda/emulate.sh pytest tests/kernels -k cuda -m "not large"
# Needs x86-64, g++, CMake, Ninja and pybind11. GPTKERN_EMULATOR_GPU is ampere (default) or hopper.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
build=$checkout/build/cuda-emulator

if [[ ! -e $build/build.ninja ]]; then
  cmake -S "$checkout" -B "$build" -GNinja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_CXX_COMPILER=g++ -DGPTKERN_WERROR=ON -DGPTKERN_ISAS=scalar \
    -DGPTKERN_TEST_BACKEND="$checkout/tests/cuda/emulator" \
    -DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$build/packages/gptkern" \
    -DCMAKE_RUNTIME_OUTPUT_DIRECTORY="$build/packages/gptkern" \
    -DPython_EXECUTABLE="$(command -v python)" -Dpybind11_DIR="$(python -m pybind11 --cmakedir)"
fi
ninja --quiet -C "$build" -j"$(nproc)" >&2
tar -C "$checkout/python" --exclude='*.so' --exclude=__pycache__ -c . | tar -C "$build/packages" -x

# Python itself is not built with the sanitizer, whose library must come first, and see C++'s.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)"
export LD_PRELOAD PYTHONPATH=$build/packages
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:quarantine_size_mb=16:malloc_context_size=0
export UBSAN_OPTIONS=print_stacktrace=1
# A fault ends the process, and pytest would lose a report that it had captured.
export PYTEST_ADDOPTS="--capture=sys ${PYTEST_ADDOPTS:-}"
exec "$@"
