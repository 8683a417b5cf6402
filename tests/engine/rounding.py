"""How far a number type's rounding may move each of a small model's logits.

No one share of the logits' spread can say that: a token whose attention is evenly split between two
keys magnifies an error many times more than its neighbour does. So the oracle runs again and again,
with every value that the engine rounds moved at random by up to half of that type's step. The
results' scatter is each logit's own standard deviation, and the bounds follow from it.
"""

import functools

import numpy as np

from gptkern.reference._passes import Forward

FLOAT32 = 1e-4  # the error allowed to a float32 logit, as a share of the logits' spread
DRAWS = 32
# The chance that a right engine goes past one call's bounds. The tests make hundreds of calls.
FALSE_ALARM = 1e-4
HADAMARD = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]])] * 6) / 8


def steps(vectors, dtype):
    """The gap between the numbers that each value can become. The last axis is the summed one."""
    if dtype == "bfloat16":  # which has 8 significant bits
        return np.ldexp(np.abs(np.sign(vectors)), np.frexp(vectors)[1] - 8)
    padding = [(0, 0)] * (vectors.ndim - 1) + [(0, -vectors.shape[-1] % 64)]
    runs = np.pad(vectors, padding).reshape(*vectors.shape[:-1], -1, 64)
    if dtype == "int8":
        # The largest value after the rotation becomes 127. A last run of 32 channels or fewer is
        # rotated into copies of itself, whose errors add up in step.
        width, last = vectors.shape[-1], (vectors.shape[-1] - 1) % 64 + 1
        copies = np.where(np.arange(width) < width - last, 1, 64 >> (last - 1).bit_length())
        return np.abs(runs @ HADAMARD).max(axis=(-2, -1))[..., None] / 127 * np.sqrt(copies)
    # In int16 no value passes 32,767, and no run's length 46,300.
    longest = np.linalg.norm(runs, axis=-1).max(axis=-1, keepdims=True)
    return np.maximum(np.abs(vectors).max(axis=-1, keepdims=True) / 32767, longest / 46300)


def times(x, matrix):
    """One product, where NumPy's own would take one for each row of the batch."""
    return np.tensordot(x, matrix, 1)


class Rounded(Forward):
    """Rounds what any instruction set or device does, so some do better than it."""

    def __init__(self, oracle, dtype):
        super().__init__(oracle.config, oracle._forward.weights, 0.0)
        self.dtype, self.random = dtype, np.random.default_rng(0)
        self.parts = functools.cache(self.parts)

    def logits(self, ids, draws):
        """(draws, rows, tokens, vocab)"""
        ids = np.broadcast_to(ids, (draws, *np.atleast_2d(ids).shape))
        # The token table may be the head's own matrix, but is never int8.
        tokens = np.asarray(self.weights["wte.weight"], np.float64)[ids]
        self.table_errors = self.errors(tokens, "bfloat16" if self.dtype == "int8" else self.dtype)
        return self.head(self.stream(ids))

    def errors(self, vectors, dtype):
        return steps(vectors, dtype) * (self.random.random(vectors.shape) - 0.5)

    def drop(self, x, site):
        return x + self.table_errors if site == 0 else x

    def parts(self, name):
        """The head's mean column, which is multiplied in float32; the rest; and its errors."""
        matrix = self.matrix(name)
        centre = matrix.mean(axis=1, keepdims=True) * (name == self.head_name)
        return centre, matrix - centre, self.errors((matrix - centre).T, self.dtype).T

    def linear(self, x, name):
        centre, matrix, errors = self.parts(name)
        # New signs make new errors of the weights for each draw, at far less cost.
        signs = self.random.choice([-1, 1], (len(x), 1, 1, len(matrix)))
        product = times(x + self.errors(x, self.dtype), matrix) + times(x * signs, errors)
        return product + x @ centre + self.weights.get(f"{name}.bias", 0.0)

    def attend(self, qkv, layer):
        """The GPU keeps these in bfloat16. The CPU's int16 pages are finer than its products."""
        if self.dtype == "bfloat16":
            qkv = qkv + self.errors(qkv, "bfloat16")
        return super().attend(qkv, layer)


def deviations(oracle, dtype, ids):
    """Each logit's standard deviation in a type that is shorter than float32."""
    exact, model = oracle(ids), Rounded(oracle, dtype)
    at_once = DRAWS if exact.size < 100_000 else 1
    squares = sum(
        np.square(model.logits(ids, at_once) - exact).sum(axis=0) for _ in range(DRAWS // at_once)
    )
    return np.sqrt(squares / DRAWS).reshape(exact.shape)


def most_deviations(count):
    """How many of them the worst of `count` logits may be off by: 8.2 for 4,000, and 11 for 4e6.

    An error over its estimated deviation follows Student's t, whose chance to pass z is below
    (1 + z^2 / DRAWS)^((1 - DRAWS) / 2).
    """
    return np.sqrt(DRAWS * ((count / FALSE_ALARM) ** (2 / (DRAWS - 1)) - 1))


def allowed_errors(oracle, dtype, ids):
    """For each of oracle(ids)."""
    if dtype == "float32":
        logits = oracle(ids)
        return np.full(logits.shape, FLOAT32 * logits.std())
    found = deviations(oracle, dtype, ids)
    return most_deviations(found.size) * found


def assert_within_rounding(logits, oracle, dtype, ids):
    """Each logit is within its own bound, and all together are no further off than a draw is."""
    expected = oracle(ids)
    assert (logits.dtype, logits.shape) == (np.float32, expected.shape)
    errors = np.abs(logits - expected)
    if dtype == "float32":
        assert errors.max() <= FLOAT32 * expected.std()
        return
    found = deviations(oracle, dtype, ids)
    assert (errors / found).max() <= most_deviations(found.size)
    # A row's logits may all move together, so only rows count as samples, and they all share one
    # rounding of the weights, so as DRAWS at most. The root mean square of n standard normal errors
    # passes 1 + t / sqrt(n) with a chance below exp(-t^2 / 2).
    rows = min(errors.size // errors.shape[-1], DRAWS)
    assert np.sqrt(np.square(errors / found).mean()) <= 1 + np.sqrt(-2 * np.log(FALSE_ALARM) / rows)
