"""What gptkern aims for, with GPT-2 124M on two threads."""

from dataclasses import dataclass

import gptkern
from bench.roof import Limits

# The least share of the roof. The roof counts every weight as read, and decoding skips most of the
# head and drafts, so it can pass 100%.
_ARITHMETIC_SHARES = {"float32": 0.80, "bfloat16": 0.65, "int8": 0.50}
ROOF_SHARE = {
    "decode": {"float32": 1.10, "bfloat16": 1.00, "int8": 0.80},
    "batch": {"float32": 0.60},
    "prompt": _ARITHMETIC_SHARES,
    "kv-free": {"float32": 0.65},
    "score": _ARITHMETIC_SHARES,
    "sentences": _ARITHMETIC_SHARES,
}
OVER_TRANSFORMERS = {"decode": 1.5, "prompt": 1.2, "kv-free": 1.2, "score": 1.5, "sentences": 1.5}
OVER_RIVAL = {"decode": 1.3, "batch": 1.5, "prompt": 1.1, "score": 1.5, "sentences": 1.5}
FLOAT32_OVER_RIVAL_ON_AMD = 1.4  # at the least, with AVX-512, whose idle adders can be put to work
# A type's rival is the fastest peer whose KL is at most this.
RIVAL_KL = {"float32": 1e-5, "int16": 1e-5, "bfloat16": 0.01, "int8": 0.1}
# The most time that scoring takes, over float32's, where a type has no instructions.
WIDENED_TIME = {"int16": 1.20, "bfloat16": 1.10, "int8": 1.20}

PEAK_MEGABYTES = {"float32": 750, "int16": 500, "bfloat16": 500, "int8": 400}
FIRST_TOKEN_TIME = 1 / 3  # of transformers'
SECOND_THREAD_GAIN = 0.90  # of the roof's
GAIN_ON_16 = {"decode": 8.0, "score": 13.0}  # simulated, over one thread
REPLAY_ERROR = 0.10  # of the real time on two threads
LATE_SHARE_LOSS = 0.10  # between decoding from the start and at position 1,000
MANY_PROMPTS = 0.90  # of a full batch's speed
FAIR_SHARE = 0.5
XL_MEMORY = 1.3  # of the weights' size
GROWTH = 11  # in time or memory beyond start-up, at ten times the input
REGRESSION = 0.03  # of an earlier build's speed or memory
FIRST_TOKEN_DELAY = 0.15  # seconds after that build's


@dataclass(frozen=True)
class Training:
    # For each type: the least share of the roof, and the least lead over PyTorch's best setting.
    speed: dict[str, tuple[float, float]]
    megabytes: int


TRAINING = {
    "short": Training({"float32": (0.75, 1.4), "bfloat16": (0.65, 1.3)}, 2800),
    "long": Training({"float32": (0.80, 1.8), "bfloat16": (0.70, 1.6)}, 2800),
    "lora": Training({"float32": (0.75, 1.7), "bfloat16": (0.65, 1.3)}, 1700),
    "characters": Training({"float32": (0.65, 1.5)}, 200),
}
# From each of its ten losses.
LLMC_DISTANCE = {"float32": 0.002, "int16": 0.005, "bfloat16": 0.05, "int8": 0.05}
NANOGPT_LOSS = 1.92
INT16_GRADIENT = 0.003  # its distance from float32's; int8's must be below PyTorch's autocast's
SEEDS_LOSS = 0.01  # between two types' mean validation losses, or the seeds' spread if that is more

# The type that training defaults to where integers gain. Its baseline is float32 at commit 6150475.
INTEGER_DEFAULT = "int8"
MEGABYTES_ABOVE_BASELINE = 300
_VNNI = ("avx2_vnni", "avx512_vnni", "avx512_bf16", "avx512_paired")
_WITHOUT_VNNI = ("avx2", "avx512")
# Whole default runs: the most validation loss or the least test accuracy, and the most time.
RUN_RESULT = {"verdict": 3.43, "fine-tuning": 3.48, "characters": 1.77, "spam": 0.97}
_SHARE_OF_BASELINE = {"verdict": 1 / 3, "fine-tuning": 0.55, "characters": 0.55, "spam": 0.40}


def integer_leads(job: str, isa: str) -> dict[str, float]:
    """Over the baseline, and over PyTorch's best in each of its types."""
    is_large = job in ("long", "lora")
    if isa in _VNNI:
        bfloat16 = 1.5 if job == "short" else 1.7
        return {"baseline": 2.0 if is_large else 1.8, "float32": 2.0, "bfloat16": bfloat16}
    return {"baseline": 1.3 if is_large else 1.2, "float32": 1.4} if isa in _WITHOUT_VNNI else {}


def share_of_baseline(job: str, isa: str) -> float | None:
    if job not in _SHARE_OF_BASELINE or isa not in (*_VNNI, *_WITHOUT_VNNI):
        return None
    return _SHARE_OF_BASELINE[job] * (1 if isa in _VNNI else 1.5)


@dataclass(frozen=True)
class Accuracy:
    kl: float
    changed_tokens: float
    perplexity_change: float
    surprisal_error: float | None = None  # in bits, on average


ACCURACY = {
    "int16": Accuracy(2e-6, 0.003, 1e-4, 0.003),
    "bfloat16": Accuracy(0.0005, 0.015, 0.002),
    "int8": Accuracy(0.004, 0.04, 0.01),
}
# The multiple of GPT-2's KL and changed tokens that a model is allowed, except in int16.
ACCURACY_SLACK = {"openai-community/gpt2": 1, "gpt2": 1, "distilbert/distilgpt2": 2}


@dataclass(frozen=True)
class Int16Leads:
    over_rival: float | None  # on each job in OVER_RIVAL
    over_float32: float | None  # on these, which arithmetic bounds:
    jobs: tuple[str, ...] = ("prompt", "score", "sentences")


# x86 multiplies pairs of int16 at twice float32's rate with VNNI, and 1.5 times without.
INT16_LEADS = {
    **dict.fromkeys(_WITHOUT_VNNI, Int16Leads(1.6, 1.25)),
    **dict.fromkeys(_VNNI, Int16Leads(2.1, 1.7)),
    "avx512_bf16": Int16Leads(2.3, 1.7),
    "avx512_paired": Int16Leads(2.3, None),  # whose float32 passes its own peak
}


def int16_leads() -> Int16Leads:
    return INT16_LEADS.get(gptkern.info()["isa"], Int16Leads(None, None))


def applies(job: str, dtype: str, limits: Limits) -> bool:
    """Only decoding, which memory bounds, has targets in a type that the processor must widen."""
    return job == "decode" or dtype in limits.peaks


def roof_share(job: str, dtype: str, limits: Limits) -> float | None:
    return ROOF_SHARE.get(job, {}).get(dtype) if applies(job, dtype, limits) else None
