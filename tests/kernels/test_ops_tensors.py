"""The kernels take other libraries' tensors, and write into them."""

import numpy as np
import pytest
from kernel_tools import assert_same_bits, normal

from gptkern import ops


class Foreign:
    """A tensor that speaks nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_any_dlpack_object_is_an_input():
    a, b, targets = normal(3, 5, seed=1), normal(4, 5, seed=2).T, np.arange(3)
    assert_same_bits(ops.matmul(Foreign(a), Foreign(b)), ops.matmul(a, b))
    losses = ops.linear_cross_entropy(Foreign(a), ops.pack(Foreign(b)), Foreign(targets))
    assert_same_bits(losses, ops.linear_cross_entropy(a, b, targets))


def test_any_dlpack_object_is_an_output():
    x, memory = normal(3, 5, seed=1), np.zeros((3, 5), np.float32)
    if not np.from_dlpack(memory).flags.writeable:
        pytest.skip("this NumPy takes every DLPack object for read-only")
    out = Foreign(memory)
    assert ops.gelu(x, out=out) is out
    assert_same_bits(memory, ops.gelu(x))


def test_torch_tensors_are_inputs_and_outputs(need):
    need("torch")
    import torch

    a, b = normal(3, 5, seed=1), normal(5, 4, seed=2)
    weight = torch.nn.Parameter(torch.from_numpy(b.T.copy()))
    for out in (torch.empty(3, 4), torch.empty(4, 3).T):
        assert ops.matmul(torch.from_numpy(a), weight.T, out=out) is out
        np.testing.assert_array_equal(out.numpy(), ops.matmul(a, b))
    short = weight.bfloat16()
    assert_same_bits(ops.gelu(short), ops.gelu(short.detach().float().numpy()))
    mask = torch.ones(3, 3, dtype=torch.bool).tril()
    assert_same_bits(ops.attention(a, a, a, causal=False, mask=mask), ops.attention(a, a, a))

    with pytest.raises(ValueError, match="out requires grad"):
        ops.gelu(weight, out=weight)
    with pytest.raises(TypeError, match=r"out must be a float32 array, not torch\.bfloat16"):
        ops.gelu(weight, out=short.detach())
    with pytest.raises(TypeError, match="x must be a dense tensor in the CPU's memory"):
        ops.gelu(torch.empty(3, device="meta"))
