"""Whatever Python passes in, a call gives a result or a clean exception: no crash and no hang."""

import os
import subprocess
import sys

import hostile_calls
import pytest


@pytest.mark.large
@pytest.mark.parametrize("group", [group.__name__ for group in hostile_calls.GROUPS])
def test_no_argument_crashes_or_hangs(group, tiny_folder, tmp_path):
    child = subprocess.run(
        [sys.executable, "-X", "faulthandler", hostile_calls.__file__, group, tiny_folder],
        cwd=tmp_path,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},  # some of the strings could name a hub model
        capture_output=True,
        text=True,
    )
    calls = child.stdout.splitlines()
    assert child.returncode == 0, f"{calls[-1:]}\n{child.stderr[-5000:]}"
    assert calls
