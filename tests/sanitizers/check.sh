#!/usr/bin/env bash
# Runs the tests under the sanitizers, after showing that each reports a planted fault.
#   bash tests/sanitizers/check.sh quick    the engine's small tests, on the widest instruction set
#   bash tests/sanitizers/check.sh full     nearly all tests, and the small ones on every set
# A second argument, address or thread, chooses one build. Needs `pip install ".[test]"`.
set -euo pipefail
cd "$(dirname "$0")/../.."

read -ra isas < <(python -c 'import gptkern; print(*gptkern.info()["available_isas"][::-1])')
case ${1:-} in
  quick) isas=("${isas[0]}") ;;
  full) ;;
  *) echo "usage: $0 quick|full [address|thread]" >&2 && exit 2 ;;
esac
GPTKERN_ISAS=$(IFS=';' && echo "${isas[*]}")
# With any value, hypothesis does not mind a slow build. "true" would also require the peers.
export GPTKERN_ISAS CI=${CI:-sanitizers}

under() { bash tests/sanitizers/under.sh "$sanitizer" "$@"; }

reports() {
  local output
  if output=$(under "build/sanitizers/$sanitizer/faults" "$1" 2>&1) || [[ $output != *"$2"* ]]; then
    printf '%s\nThe fault "%s" was not reported as "%s".\n' "$output" "$1" "$2" >&2
    exit 1
  fi
}

planted_address() {
  local fault
  for fault in padding mapping spare_capacity arena; do reports $fault "WRITE of size 1"; done
  reports overflow "signed integer overflow"
}

planted_thread() { reports race "ThreadSanitizer: data race"; }

pytest=(python -m pytest -q -p no:cacheprovider -k "not cuda")
small=(-m "not large and not real_weights" tests/kernels tests/engine tests/properties)
small+=(tests/training/test_trainer.py)

own_process=tests/engine/test_engine_process.py::TestInAProcessOfItsOwn
left_out=(
  # They measure or cap time and memory, most of which are then the sanitizer's.
  tests/bench
  tests/limits/test_limits.py::test_past_a_limit_comes_a_refusal_that_names_it
  "$own_process::test_memory_does_not_grow"
  "$own_process::test_views_share_the_weights_and_forks_their_past"
  "$own_process::test_generation_goes_on_without_memory_for_a_draft"
  "$own_process::test_logits_past_two_to_the_31_values_are_right"
  "$own_process::test_logits_that_do_not_fit_raise_memory_error_with_their_size"
  "$own_process::test_an_interrupt_ends_a_long_call_and_leaves_the_model_usable[attention]"
  # They run the compiler, which should not get a sanitizer's library, or count the threads.
  tests/engine/test_made_up_machines.py
  tests/installs
  # Minutes of parsing in Python.
  tests/checkpoints/test_parser_fuzz.py
)

for sanitizer in ${2:-address thread}; do
  echo "--- $sanitizer"
  under python -c 'import gptkern; assert "/sanitizers/" in gptkern._engine.__file__'
  "planted_$sanitizer"
  if [[ $1 == quick ]]; then
    PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 under "${pytest[@]}" "${small[@]}"
    [[ $sanitizer == thread ]] || under "${pytest[@]}" tests/properties/test_hostile_arguments.py
    continue
  fi
  # ThreadSanitizer cannot follow threads that start after a fork.
  if [[ $sanitizer == thread ]]; then left_out+=("$own_process::test_a_forked_child"); fi
  # On the real weights, a test of 1,024 tokens would take many minutes.
  under "${pytest[@]}" -m "not real_weights" "${left_out[@]/#/--deselect=}"
  under "${pytest[@]}" tests/isa/test_sentence.py
  [[ $sanitizer == address ]] || continue # the sets differ in what they read, not in their threads
  for isa in "${isas[@]:1}"; do
    echo "--- $isa"
    GPTKERN_ISA=$isa under "${pytest[@]}" "${small[@]}"
  done
done
