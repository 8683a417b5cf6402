import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gptkern import GPT2
from gptkern._inference.generation.continuation import Continuation

PROMPT = "Every effort moves you"
SENTENCE = " forward.\n\nThe first step is to understand the importance of your work"


def cut(text, stops):
    return text[: min((text.find(stop) for stop in stops if stop in text), default=None)]


@pytest.mark.parametrize("use_cache", [True, False])
def test_gpt2_continues_the_known_sentence(real_model, use_cache):
    assert real_model.generate(PROMPT, 15, use_cache=use_cache) == SENTENCE


def test_a_stop_string_may_span_tokens(real_model):
    pieces = list(real_model.stream(PROMPT, 15, stop=["work", "st ste"]))
    assert pieces == [" forward", ".", "\n", "\n", "The", " fir"]
    assert real_model.generate(PROMPT, 15, stop="st ste") == "".join(pieces)


def test_a_stream_yields_whole_characters(real_model):
    prompt = "🙂" * 12
    assert len(real_model.tokenizer.encode("🙂")) == 2
    assert list(real_model.stream(prompt, 4)) == ["🙂", "🙂"]
    assert "".join(real_model.stream(prompt, 3)) == real_model.generate(prompt, 3) == "🙂\ufffd"


def test_both_loops_slide_past_the_context(tiny_model):
    prompts = ["The cat", "The cat sat on the mat. " * 9]
    cached = tiny_model.generate(prompts, 40, stop_at_eos=False)
    assert cached == tiny_model.generate(prompts, 40, stop_at_eos=False, use_cache=False)
    window = tiny_model.tokenizer.encode(prompts[1])[-32:]
    (ids,) = tiny_model.generate_ids([window], 40, stop_at_eos=False)
    assert tiny_model.tokenizer.decode(ids) == cached[1]


def test_empty_requests(tiny_model):
    from_start = tiny_model.generate_ids([[299]], 5)
    assert tiny_model.generate_ids([[]], 5) == from_start
    assert tiny_model.generate("", 5) == tiny_model.tokenizer.decode(from_start[0])
    assert tiny_model.generate("cat", 0) == "" and list(tiny_model.stream("cat", 0)) == []
    assert tiny_model.generate([]) == tiny_model.generate_ids([]) == []


def test_an_empty_prompt_needs_a_start_token(tiny_config):
    model = GPT2.random(dataclasses.replace(tiny_config, bos_id=None, eos_id=None))
    with pytest.raises(ValueError, match="no start token"):
        model.generate_ids([[]])


def test_padding_ids_are_never_generated_as_text(tiny_config, tiny_folder, make_weights):
    config = dataclasses.replace(tiny_config, vocab_size=384)
    weights = make_weights(config)
    weights["lm_head.weight"][300:] *= 10
    model = GPT2.from_state_dict(weights, config=config, tokenizer=tiny_folder)
    logits = model(model.tokenizer.encode("cat"))[-1]
    assert logits.argmax() >= 300
    assert model.generate("cat", 1) == model.tokenizer.decode([logits[:300].argmax()])
    assert model.generate("cat", 50, temperature=1.0, seed=0)
    assert max(one.id for one in model.next_tokens("cat", 384)) == 299


@pytest.mark.parametrize("seed", range(10))
def test_stream_and_batch_give_the_sampled_text_cut_at_its_earliest_stop(tiny_model, seed):
    options = {"max_new_tokens": 40, "temperature": 1.5, "top_p": 0.95}
    whole = tiny_model.generate("The cat", seed=seed, **options)
    stops = [whole[9:14], whole[11:12], "never there"] if len(whole) > 14 else ["never there"]
    for stop, expected in ((None, whole), (stops, cut(whole, stops))):
        pieces = list(tiny_model.stream("The cat", seed=seed, stop=stop, **options))
        assert "".join(pieces) == expected and all(pieces)
        batch = tiny_model.generate(["a", "The cat"], seed=[99, seed], stop=stop, **options)
        assert batch[1] == expected


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([b"a", b"n", b"an", b"\xc3", b"\xa9", b"\xc3\xa9", b"\xff"])),
    st.lists(st.text("ané", min_size=1, max_size=4), max_size=3),
)
def test_pieces_join_to_the_text_before_the_earliest_stop(tiny_model, tokens, stops):
    ids = {tiny_model.tokenizer.token_bytes(id_): id_ for id_ in range(300)}
    text = Continuation(tiny_model.tokenizer, [1], stops)
    pieces = [*(text.add(ids[token]) for token in tokens), text.finish()]
    assert "".join(pieces) == cut(b"".join(tokens).decode(errors="replace"), stops)


def test_seeds(tiny_model):
    def sample(seed):
        return tiny_model.generate_ids([[1], [1]], 20, temperature=2, stop_at_eos=False, seed=seed)

    assert sample(7) == sample(np.array([7, 7])) == [sample([3, 7])[1]] * 2
    unseeded = sample(None) + sample(None)
    assert len(set(map(tuple, unseeded))) == 4


@pytest.mark.parametrize("limit", [{"top_k": 1}, {"top_p": 1e-300}])
def test_keeping_one_token_is_greedy(tiny_model, limit):
    assert tiny_model.generate("cat", temperature=5.0, **limit) == tiny_model.generate("cat")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"top_k": 5}, ValueError, "top_k=5 .*set a temperature"),
        ({"top_p": 0.9}, ValueError, "top_p=0.9 .*set a temperature"),
        ({"temperature": -1}, ValueError, "temperature must be at least 0"),
        ({"temperature": float("nan")}, ValueError, "temperature must be finite"),
        ({"temperature": 1, "top_k": 0}, ValueError, "top_k must be at least 1"),
        ({"temperature": 1, "top_p": 0}, ValueError, "top_p must be above 0"),
        ({"temperature": 1, "top_p": 1.5}, ValueError, "top_p must be from 0 to 1"),
        ({"seed": -1}, ValueError, "seed must be from 0"),
        ({"seed": "7"}, TypeError, "seed must be an integer"),
        ({"seed": [1, 2]}, ValueError, "one for each of the 1 rows, not 2"),
        ({"stop": ""}, ValueError, "empty string"),
        ({"stop": [1]}, TypeError, r"stop\[0\] must be a string"),
        ({"max_new_tokens": -1}, ValueError, "max_new_tokens must be at least 0"),
        ({"use_cache": "no"}, TypeError, "use_cache must be True or False"),
    ],
)
def test_a_wrong_option_fails_at_the_call(tiny_model, options, error, message):
    for call in (tiny_model.generate, tiny_model.stream):
        with pytest.raises(error, match=message):
            call("cat", **options)


def test_texts_and_ids_are_not_mixed_up(tiny_model):
    with pytest.raises(TypeError, match="prompt must be text, not token ids"):
        tiny_model.generate([1, 2])
    with pytest.raises(TypeError, match="prompt must be a string"):
        tiny_model.stream(["a", "b"])
    with pytest.raises(ValueError, match="list of rows"):
        tiny_model.generate_ids([1, 2])
