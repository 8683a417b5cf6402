#!/usr/bin/env bash
# Runs clang-tidy over csrc, with the CUDA back end compiled for the host as the emulator has it.
#   bash tests/sanitizers/tidy.sh quick    one instruction set, and no analysis of paths
#   bash tests/sanitizers/tidy.sh full
# Needs Debian's clang-tidy-22, CMake, Ninja and pybind11.
set -euo pipefail
cd "$(dirname "$0")/../.."
build=build/tidy

case ${1:-} in
  quick) isas=avx512_paired checks='-clang-analyzer-*' ;;
  full) isas='' checks='' ;;
  *) echo "usage: $0 quick|full" >&2 && exit 2 ;;
esac

cmake -S . -B $build -GNinja --log-level=WARNING -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
  -DCMAKE_CXX_COMPILER=clang++-22 -DGPTKERN_ISAS="$isas" -DGPTKERN_RECORD_ROUNDS=ON \
  -DGPTKERN_TEST_BACKEND="$PWD/tests/cuda/emulator" \
  -DPython_EXECUTABLE="$(command -v python)" -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" \
  >/dev/null
git ls-files -z 'csrc/*.cpp' 'csrc/*.cu' |
  xargs -0 -n1 -P"${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" clang-tidy-22 -p $build --quiet \
    --checks="$checks" --extra-arg=-Qunused-arguments
echo "clang-tidy found nothing."
