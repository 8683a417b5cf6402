import numpy as np
import pytest

from gptkern import reference


@pytest.mark.parametrize(
    ("pair", "context", "continuation"),
    [
        (("The cat", " sat on"), "The cat", " sat on"),
        (("The cat ", "sat on"), "The cat", " sat on"),
        (("The cat\n", "sat"), "The cat", "\nsat"),
        (("", "The cat"), "<|endoftext|>", "The cat"),
        ((" ", "cat"), "<|endoftext|>", " cat"),
        (("The" + " cat sat" * 40, " on the mat"), "The" + " cat sat" * 40, " on the mat"),
        (("The", " cat" * 32), "The", " cat" * 32),
    ],
)
def test_pairs_follow_the_harness_conventions(tiny_model, tiny_folder, pair, context, continuation):
    targets = tiny_model.tokenizer.encode(continuation)
    ids = (tiny_model.tokenizer.encode(context, allow_special=True) + targets)[-33:]
    logits = reference.GPT2.from_pretrained(tiny_folder)(ids[:-1])[-len(targets) :]
    expected = np.log(reference.softmax(logits)[range(len(targets)), targets]).sum()
    [(nats, is_greedy)] = tiny_model.loglikelihood([pair])
    assert nats == pytest.approx(expected, abs=1e-3)
    assert is_greedy is (logits.argmax(axis=1).tolist() == targets)


def test_only_the_likeliest_continuation_is_greedy(real_model):
    endings = (" forward.", " forward!", " back.")
    results = real_model.loglikelihood([("Every effort moves you", end) for end in endings])
    assert [is_greedy for _, is_greedy in results] == [True, False, False]


def test_a_shared_context_gives_the_bits_of_separate_calls(real_model):
    long = "Once" + " upon a time there" * 50
    pairs = [(long, " was"), ("A", " b"), (long, " lived a king"), (long, ","), (long, " was")]
    assert real_model.loglikelihood(pairs) == [real_model.loglikelihood([p])[0] for p in pairs]


def test_pairs_that_share_a_context_reach_the_engine_side_by_side(tiny_model, monkeypatch):
    engine, firsts = tiny_model._network.engine, []

    class Recorder:
        def score(self, ids, windows, marked):
            firsts.extend(tiny_model.tokenizer.decode(ids[windows[:, 0]]))
            return engine.score(ids, windows, marked)

    monkeypatch.setitem(vars(tiny_model._network), "engine", Recorder())
    tiny_model.loglikelihood([(f"{first} cat", end) for end in (" a", " on") for first in "xyz"])
    assert "".join(firsts) == "xxyyzz"


def test_nothing_to_score_is_certain(tiny_model):
    assert tiny_model.loglikelihood([]) == []
    assert tiny_model.loglikelihood([("The", ""), ("", "")]) == [(0.0, True)] * 2


@pytest.mark.parametrize("pairs", ["ab", ["ab"], [("a", 1)], [("a", "b", "c")], None])
def test_what_is_not_pairs_is_refused(tiny_model, pairs):
    with pytest.raises(TypeError, match="context, continuation"):
        tiny_model.loglikelihood(pairs)


def test_a_continuation_past_the_context_is_refused(tiny_model):
    with pytest.raises(ValueError, match=r"pairs\[0\] has 33 tokens .* holds 32"):
        tiny_model.loglikelihood([("The", " cat" * 33)])


def test_a_continuation_without_a_token_of_its_own_is_not_called_certain(tiny_model):
    with pytest.raises(ValueError, match="'t', merges into the last token"):
        tiny_model.loglikelihood([("The ca", "t")])


def test_a_word_that_is_split_at_the_join_gets_one_note(real_model):
    pairs = [("I am un", "happy today"), ("I am un", "it today"), ("I am", " here")]
    with pytest.warns(
        UserWarning, match="2 of 3 pairs, as in 'I am un' \\+ 'happy today'"
    ) as notes:
        happy, unit, _ = real_model.loglikelihood(pairs)
    assert happy == unit and len(notes) == 1
    for pair in [("encountering a", "hive"), ("in 19", "84 and"), ("Wait.", ".. what")]:
        with pytest.warns(UserWarning, match="split at the join"):
            real_model.loglikelihood([pair])


@pytest.mark.filterwarnings("error")
def test_ordinary_pairs_get_no_note(real_model):
    pairs = [("a", " hive"), ("a ", "hive"), ("", "Hive"), ("hive", ""), ("Answer:\n", "Yes")]
    pairs += [("the end", "."), ("Answer:", "B"), ("John", "'s"), ("我是", "学生"), ("ภาษา", "ไทย")]
    assert len(real_model.loglikelihood(pairs)) == len(pairs)
