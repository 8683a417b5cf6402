"""The engine offers the instruction sets that Linux says this processor has."""

import os
import re
import sys
from pathlib import Path

import pytest

import gptkern

AVX2 = {"avx2", "fma"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
NEEDS = {
    "scalar": set(),
    "avx2": AVX2,
    "avx2_vnni": AVX2 | {"avx_vnni"},
    "avx512": AVX512,
    "avx512_vnni": AVX512 | {"avx512_vnni"},
    "avx512_bf16": AVX512 | {"avx512_vnni", "avx512_bf16"},
    "avx512_paired": AVX512 | {"avx512_vnni", "avx512_bf16"},
    "neon": {"asimd"},
    "neon_dot": {"asimd", "asimddp"},
}
AMD_FAMILY = {"avx512_bf16": 25, "avx512_paired": 26}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/cpuinfo")
def test_every_set_that_the_processor_has_is_offered_and_no_other():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    expected = [isa for isa, needs in NEEDS.items() if needs <= flags]
    assert gptkern.info()["available_isas"] == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/cpuinfo")
def test_the_widest_set_that_suits_the_maker_is_used_unless_another_is_named():
    about = Path("/proc/cpuinfo").read_text()
    family = int(re.search(r"cpu family\s*: (\d+)", about)[1]) if "AuthenticAMD" in about else 0
    info = gptkern.info()
    suited = [isa for isa in info["available_isas"] if family >= AMD_FAMILY.get(isa, 0)]
    assert info["isa"] == (os.environ.get("GPTKERN_ISA") or suited[-1])
