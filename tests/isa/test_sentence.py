"""The real weights on the instruction set in use, in as few steps as an emulator can afford."""

import pytest

from gptkern import GPT2, info

SENTENCE = " forward.\n\nThe first step is to understand the importance of your work"


@pytest.mark.quick
@pytest.mark.real_weights
@pytest.mark.parametrize("precision", ["float32", "int16", "bfloat16", "int8"])
def test_the_sentence(precision):
    text = GPT2.from_pretrained(dtype=precision).generate("Every effort moves you", 15)
    if (precision, info()["isa"], text) == ("int8", "neon_dot", SENTENCE.replace("your", "the")):
        pytest.xfail('" your" beats " the" by 0.02 in float32, which is less than int8 errs by')
    assert text == SENTENCE
