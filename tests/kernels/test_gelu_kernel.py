import numpy as np
import pytest
from kernel_tools import Guarded, assert_same_bits, assert_within, fenced, gelu_bound, normal

from gptkern import ops, reference

pytestmark = pytest.mark.parametrize("form", ["tanh", "none"])


def check(x, form, device):
    with Guarded(*x.shape) as out:
        ops.gelu(x, approximate=form, out=out, device=device)
    assert_within(out, reference.gelu(x, approximate=form), gelu_bound(x))


@pytest.mark.parametrize(
    "shape",
    [
        (),
        (0,),
        (1,),
        (63,),
        (65,),
        (3, 0),
        (2, 3, 7),
        pytest.param((50257,), marks=pytest.mark.large),
    ],
    ids=str,
)
def test_gelu_matches_the_oracle(shape, form, device):
    check(normal(*shape, seed=1), form, device)


def test_gelu_is_right_along_the_whole_curve(form, device):
    check(fenced(np.linspace(-12, 12, 4001)), form, device)


def test_gelu_is_finite_at_every_magnitude(form, device):
    magnitudes = np.array([0, 1e-45, *np.logspace(-38, 38, 153), 1e20, np.finfo(np.float32).max])
    check(fenced([magnitudes, -magnitudes]), form, device)


def test_nan_stays_in_its_place(form, device):
    x = normal(37, seed=1)
    clean = ops.gelu(x, approximate=form, device=device)
    x[[0, 36]] = clean[[0, 36]] = np.nan
    np.testing.assert_array_equal(ops.gelu(x, approximate=form, device=device), clean)


def test_threads_and_place_in_the_array_do_not_change_a_bit(form):
    x = normal(40001, seed=1)
    together = ops.gelu(x, approximate=form, threads=1)
    for threads, count in [(2, 40001), (5, 39998), (1, 1), (2, 21)]:
        assert_same_bits(ops.gelu(x[-count:], approximate=form, threads=threads), together[-count:])
