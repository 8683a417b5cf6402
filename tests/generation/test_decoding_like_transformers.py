"""Each decoding option gives transformers' tokens on the real weights, or ties with them."""

from pathlib import Path

import numpy as np
import pytest

pytestmark = [pytest.mark.real_weights, pytest.mark.large]

EOS, FULL_STOP, THE, LINE_BREAK = 50256, 13, 262, 198
ROUNDING = 2e-3  # how far apart the two libraries' logits may be
SOON_ENDS = {EOS: 9.0}

GREEDY = [
    {"repetition_penalty": 1.05},
    {"no_repeat_ngram_size": 2},
    {"logit_bias": {THE: -np.inf, FULL_STOP: 2.5, LINE_BREAK: -3.0}},
    {"min_new_tokens": 9, "logit_bias": SOON_ENDS},
    {"repetition_penalty": 1.3, "no_repeat_ngram_size": 3, "logit_bias": {THE: 30.0}},
]
BEAMS = [
    {"num_beams": 4},
    {"num_beams": 3, "length_penalty": 0.5, "logit_bias": {EOS: 6.0}, "min_new_tokens": 2},
    {
        "num_beams": 2,
        "length_penalty": 2.0,
        "repetition_penalty": 1.4,
        "no_repeat_ngram_size": 2,
        "logit_bias": SOON_ENDS,
    },
]


@pytest.fixture(scope="module")
def prompts(real_model):
    """Twenty, of one length, so that transformers runs them together without padding."""
    ids = real_model.tokenizer.encode(
        (Path(__file__).parents[1] / "engine/prose.txt").read_text("utf-8")
    )
    return [ids[start : start + 8] for start in range(0, 1000, 50)]


@pytest.fixture(scope="module")
def theirs(need, prompts):
    torch = need("torch")
    model = need("transformers").GPT2LMHeadModel.from_pretrained("openai-community/gpt2").eval()

    def generate(count, logit_bias=None, **options):
        if logit_bias:
            options["sequence_bias"] = [[[id_], bias] for id_, bias in logit_bias.items()]
        ids = torch.tensor(prompts)
        output = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=count,
            pad_token_id=EOS,
            return_dict_in_generate=True,
            output_scores=True,
            **options,
        )
        rows = [[*row, EOS] for row in output.sequences[:, 8:].tolist()]
        return [row[: row.index(EOS)] for row in rows], output

    return generate


@pytest.mark.parametrize("options", GREEDY, ids=str)
def test_greedy_options(options, real_model, prompts, theirs):
    expected, output = theirs(20, **options)
    found = real_model.generate_ids(prompts, 20, **options)
    for row, (ours, other) in enumerate(zip(found, expected, strict=True)):
        for step, pair in enumerate(zip([*ours, EOS], [*other, EOS], strict=False)):
            if pair[0] != pair[1]:
                scores = output.scores[step][row]
                assert scores[pair[1]] - scores[pair[0]] < ROUNDING
                break
    assert found != real_model.generate_ids(prompts, 20)


@pytest.mark.parametrize("options", BEAMS, ids=str)
def test_beams(options, real_model, prompts, theirs):
    width = options["num_beams"]
    expected, output = theirs(12, num_return_sequences=width, **options)
    scores = output.sequences_scores.reshape(-1, width)
    for row, beams in enumerate(real_model.generate_ids(prompts, 12, n=width, **options)):
        others = expected[row * width : (row + 1) * width]
        for rank, beam in enumerate(beams):
            assert abs(scores[row, others.index(beam)] - scores[row, rank]) < ROUNDING / 12
    if "logit_bias" in options:
        assert len(set(map(len, expected))) > 3


def test_a_penalty_costs_neither_the_shortlist_nor_the_drafts(real_model, monkeypatch):
    monkeypatch.setenv("GPTKERN_DRAFT", "1")
    options = {"repetition_penalty": 1.2, "no_repeat_ngram_size": 3, "stop_at_eos": False}
    engine = real_model._network.engine
    before = engine.counts()
    real_model.generate_ids([[464]], 48, **options)
    done = {name: count - before[name] for name, count in engine.counts().items()}
    # Eight rows are checked for every seven that are guessed, and few guesses are wrong.
    assert 48 <= done["shortlisted_picks"] < 72
    assert done["rows_run"] > 1.8 * done["shortlisted_picks"]
