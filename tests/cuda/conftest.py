import ctypes
import os
import subprocess
import sys

import pytest

from gptkern import _engine, info


@pytest.fixture(scope="session")
def gpu():
    """The device's name, which may be the emulator's."""
    if not info()["cuda_devices"]:
        pytest.skip("no CUDA device" if info()["cuda_built"] else "built without CUDA")
    return info()["cuda_devices"][0]


@pytest.fixture(scope="module", params=["float32", "bfloat16"])
def precision(request, gpu):
    return request.param


@pytest.fixture(scope="session")
def emulator():
    """The controls in emulator/runtime_api.cpp."""
    library = ctypes.CDLL(_engine.__file__)
    if not hasattr(library, "emulator_calls"):
        pytest.skip("needs the CUDA emulator: run tests/cuda/ci.sh")
    return library


@pytest.fixture
def run_python():
    """Runs code in a new process, with more environment variables, and returns what it prints."""

    def run(code, **variables):
        command = [sys.executable, "-c", code]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
