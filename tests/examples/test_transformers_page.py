"""What docs/transformers.md says of both libraries, on the installed transformers."""

import re
from pathlib import Path

import numpy as np
import pytest

PAGE = (Path(__file__).parents[2] / "docs/transformers.md").read_text("utf-8")
SAME = PAGE.split("## The same results")[1].split("\n## ")[0]
PAIRS = {row[0]: row[1:] for row in re.findall(r"^\| (.+) \| `(.+)` \| `(.+)` \|$", SAME, re.M)}
END_OF_TEXT = 50256

pytestmark = [pytest.mark.real_weights, pytest.mark.large]


@pytest.fixture(scope="module")
def names(need):
    torch, _ = need("torch"), need("transformers")
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], defined := {})
    with torch.no_grad():
        yield defined


@pytest.fixture
def both(names):
    return [names[name] for name in ("hf", "tok", "x", "model", "text", "ids")]


def test_every_row_is_a_pair():
    assert len(PAIRS) == SAME.count("\n|") - 2


@pytest.mark.parametrize("row", PAIRS)
def test_a_pair_gives_the_same(row, names):
    theirs, ours = (eval(call, names) for call in PAIRS[row])
    theirs = np.asarray(theirs.detach() if hasattr(theirs, "detach") else theirs)
    assert theirs.shape == np.shape(ours)
    if theirs.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.002)
    else:
        np.testing.assert_array_equal(ours, theirs)


def test_only_their_last_hidden_state_has_had_the_final_norm(both):
    hf, _, x, model, _, ids = both
    theirs = hf(x, output_hidden_states=True).hidden_states[-1][0]
    ours = model.inspect(ids).hidden[-1]
    assert not np.allclose(ours, theirs, atol=1)
    assert np.allclose(hf.transformer.ln_f(theirs.new_tensor(ours)), theirs, atol=0.002)


def test_only_their_seeded_text_depends_on_the_batch(both, need):
    hf, _, x, model, _, ids = both

    def theirs(copies):
        need("transformers").set_seed(1)
        return hf.generate(x.repeat(copies, 1), do_sample=True, max_new_tokens=5)[-1, len(ids) :]

    def ours(copies):
        return model.generate_ids([ids] * copies, 5, temperature=1.0, top_k=50, seed=1)[-1]

    assert theirs(2).tolist() != theirs(1).tolist() != ours(1) == ours(2)


def test_only_they_read_end_of_text_in_a_text(both):
    _, tok, _, model, _, _ = both
    assert tok("<|endoftext|>").input_ids == [END_OF_TEXT]
    assert len(model.tokenizer.encode("<|endoftext|>")) == 7


def test_only_they_return_what_ended_a_text(both):
    hf, tok, x, model, text, ids = both
    assert tok.decode(hf.generate(x, stop_strings=".", tokenizer=tok)[0]) == text + " forward."
    assert model.generate(text, stop=".") == " forward"
    assert hf.generate(x, sequence_bias=[[[END_OF_TEXT], 99.0]]).tolist() == [[*ids, END_OF_TEXT]]
    assert model.generate_ids([ids], logit_bias={END_OF_TEXT: 99.0}) == [[]]


def test_their_defaults(both):
    hf, _, x, _, _, ids = both
    sampled = hf.generate(x, do_sample=True, output_scores=True, return_dict_in_generate=True)
    assert sampled.scores[0].isfinite().sum() == 50
    assert hf.generate(x).shape == (1, len(ids) + 20)
    with pytest.raises(IndexError):
        hf(x.new_zeros(1, 1025))
