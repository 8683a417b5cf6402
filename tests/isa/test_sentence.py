"""The real weights on the instruction set in use, in as few steps as an emulator can afford."""

import math

import pytest

from gptkern import GPT2

PROMPT = "Every effort moves you"
OPENING = " forward.\n\nThe first step is to understand the importance of"
# After that, float32 has " your" ahead of " the" by this much, which is less than int8 errs by.
LEAD = 0.02
# A mean KL of k is a variance of 2 k in each logit, so of 4 k in the difference of two.
INT8_DEVIATION = math.sqrt(4 * 0.004)  # at int8's limit in tests/engine/test_real_gpt2.py


@pytest.mark.quick
@pytest.mark.real_weights
@pytest.mark.parametrize("precision", ["float32", "int16", "bfloat16", "int8"])
def test_the_sentence(precision):
    model, word = GPT2.from_pretrained(dtype=precision), " your"
    if precision == "int8":
        logits = model.session(PROMPT + OPENING).logits
        your, the = logits[model.tokenizer.encode(" your the")]
        assert abs(your - the - LEAD) <= 2 * INT8_DEVIATION
        word = " your" if your > the else " the"
    assert model.generate(PROMPT, 15) == f"{OPENING}{word} work"
