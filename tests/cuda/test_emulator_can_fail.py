import os
import subprocess
from pathlib import Path

import pytest

from gptkern import _engine

DIFFERENT = "two runs of a kernel differ"


@pytest.mark.parametrize(
    ("kernel", "report"),
    [
        ("missing_barrier", DIFFERENT),
        ("missing_barrier_before_reuse", DIFFERENT),
        ("missing_warp_barrier", DIFFERENT),
        ("refill_under_wgmma", "a wgmma's operands change while it runs"),
        ("divergent_barrier", "not every warp comes to a barrier"),
        ("out_of_bounds", "AddressSanitizer: heap-buffer-overflow"),
        ("out_of_shared_bounds", "AddressSanitizer: heap-buffer-overflow"),
        ("misaligned", "misaligned address"),
        ("copy_before_wait", DIFFERENT),
        ("read_before_turn", DIFFERENT),
    ],
)
def test_a_faulty_kernel_is_caught_and_its_sound_twin_is_not(kernel, report, emulator):
    program = Path(_engine.__file__).with_name("faulty_kernels")
    environment = os.environ | {"GPTKERN_EMULATOR_GPU": "hopper"}
    sound, faulty = (
        subprocess.run([program, kernel, form], env=environment, capture_output=True, text=True)
        for form in ("sound", "faulty")
    )
    assert (sound.returncode, sound.stderr) == (0, "")
    assert faulty.returncode == 1
    assert report in faulty.stderr
