import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench import jobs, roof, targets
from gptkern import Config

GPT2 = Config()
MACHINE = roof.Limits(50e9, {"float32": 200e9, "int16": 500e9, "bfloat16": 400e9, "int8": 800e9})
NO_LOW_PRECISION = roof.Limits(50e9, {"float32": 200e9})


@pytest.mark.parametrize(
    ("dtype", "megabytes"), [("float32", 494), ("bfloat16", 247), ("int8", 124)]
)
def test_a_decoding_step_reads_every_weight_once(dtype, megabytes):
    step = roof.forward(GPT2, [1], every_row=False)
    assert round(MACHINE.seconds([step], dtype) * 50e9 / 1e6) == megabytes


def test_each_cached_position_adds_its_keys_and_values():
    early, late = (roof.forward(GPT2, [1], past=past, every_row=False) for past in (0, 1000))
    added = MACHINE.memory_seconds(late, "float32") - MACHINE.memory_seconds(early, "float32")
    assert added * 50e9 == pytest.approx(1000 * 73_728)
    assert late.attention_flops - early.attention_flops == 1000 * 36_864


@pytest.mark.parametrize(("every_row", "megaflops"), [(False, 158), (True, 247)])
def test_only_scoring_pays_for_the_head_at_every_token(every_row, megaflops):
    short, long = (roof.forward(GPT2, [n], every_row=every_row) for n in (511, 512))
    assert round((long.matmul_flops - short.matmul_flops) / 1e6) == megaflops


@settings(deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 50), min_size=1, max_size=5), st.integers(0, 900))
def test_a_ragged_pass_has_the_arithmetic_of_its_tokens_one_by_one(lengths, past):
    whole = roof.forward(GPT2, lengths, past=past, every_row=True)
    singles = [
        roof.forward(GPT2, [1], past=past + at, every_row=True) for n in lengths for at in range(n)
    ]
    assert whole.matmul_flops == sum(step.matmul_flops for step in singles)
    assert whole.attention_flops == sum(step.attention_flops for step in singles)


def test_each_step_takes_the_longer_of_its_two_limits():
    reading = roof.Pass(weights=25e9, matmul_flops=200e9)
    computing = roof.Pass(weights=1e9, matmul_flops=600e9)
    assert MACHINE.seconds([reading, computing], "float32") == pytest.approx(2 + 3)


@pytest.mark.parametrize(
    ("dtype", "seconds"), [("float32", 5), ("int16", 2), ("bfloat16", 2), ("int8", 2)]
)
def test_attention_counts_at_the_peak_of_the_type_that_it_runs_in(dtype, seconds):
    assert MACHINE.seconds([roof.Pass(attention_flops=1000e9)], dtype) == pytest.approx(seconds)


def test_widened_types_count_at_the_float32_peak():
    step = roof.Pass(matmul_flops=800e9, attention_flops=200e9)
    assert MACHINE.seconds([step], "int8") == pytest.approx(1 + 0.4)
    assert NO_LOW_PRECISION.seconds([step], "int8") == pytest.approx(4 + 1)


def test_the_libraries_cap_only_a_float32_peak_far_above_them():
    assert MACHINE.capped(100e9).peaks == pytest.approx(MACHINE.peaks | {"float32": 130e9})
    assert MACHINE.capped(160e9) == MACHINE


def test_jobs_count_the_tokens_that_they_write_read_or_score():
    standard = jobs.standard(GPT2, list(range(2000)), [[0, 1, 2], [0, 1]])
    assert {name: (job.tokens, len(job.passes)) for name, job in standard.items()} == {
        "decode": (128, 128),
        "undrafted": (128, 128),
        "batch": (512, 32),
        "prompt": (512, 1),
        "kv-free": (512, 1),
        "score": (1023, 1),
        "sentences": (3, 1),
    }


def test_a_widened_type_keeps_only_its_decoding_target():
    assert targets.roof_share("score", "int8", MACHINE) == 0.5
    assert targets.roof_share("score", "int8", NO_LOW_PRECISION) is None
    assert targets.roof_share("decode", "int8", NO_LOW_PRECISION) == 0.8
