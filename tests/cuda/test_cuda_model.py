"""Models with GPT-2's heads of 64, which have their own attention kernels, against the oracle."""

import dataclasses

import numpy as np
import pytest

from gptkern import GPT2, Config, reference

# The context is longer than the 128 positions that a decoding block holds at once.
CONFIG = Config(211, 140, 128, 2, 2, qkv_bias=True, tie_weights=True, hidden_dim=72)

# The root mean square of the logits' errors, over the logits' spread, as in tests/engine.
TYPICAL_ERROR = {"float32": 1e-4 / 8, "bfloat16": 8 / 256}


@pytest.fixture(scope="module")
def weights(make_weights):
    return make_weights(CONFIG)


@pytest.fixture(scope="module")
def oracle(weights):
    return reference.GPT2(CONFIG, weights)


@pytest.fixture(scope="module")
def model(weights, precision):
    return GPT2.from_state_dict(weights, config=CONFIG, dtype=precision, device="cuda")


def random_ids(count, seed=0):
    return np.random.default_rng(seed).integers(CONFIG.vocab_size, size=count).tolist()


def assert_rows_match(logits, expected, precision):
    errors = np.sqrt(np.square(logits - expected).mean(axis=-1)) / expected.std()
    assert errors.max() <= 2 * TYPICAL_ERROR[precision]
    assert errors.mean() <= TYPICAL_ERROR[precision]


@pytest.mark.parametrize("length", [1, 5, 64, 131])
def test_logits_match_the_oracle(length, model, oracle):
    ids = random_ids(length)
    assert_rows_match(model(ids), oracle(ids), model.dtype)


@pytest.mark.parametrize("use_cache", [True, False], ids=["cached", "kv_free"])
def test_greedy_tokens_are_the_oracles(use_cache, model, oracle):
    prompts = [random_ids(2), random_ids(9, seed=1)]
    rows = model.generate_ids(prompts, 4, use_cache=use_cache)
    for prompt, new in zip(prompts, rows, strict=True):
        logits = oracle(prompt + new)[len(prompt) - 1 : -1]
        shortfall = logits.max(axis=-1) - logits[range(4), new]
        assert shortfall.max() <= 4 * TYPICAL_ERROR[model.dtype] * logits.std()


@pytest.mark.parametrize(
    ("lengths", "steps"),
    [
        pytest.param([1], 19, id="more_steps_than_one_poll"),
        pytest.param([62], 5, id="into_a_new_page"),
        pytest.param([127], 4, id="past_128_positions"),
        pytest.param([2, 1, 4], 3, id="a_warp_for_each_norm"),
        pytest.param([1, 7, 3, 2, 66], 3, id="too_many_rows_to_fuse_the_norm"),
    ],
)
def test_cached_steps_have_the_oracles_distribution(lengths, steps, model, oracle, assert_won):
    prompts = [random_ids(length, seed=length) for length in lengths]
    rows = model.generate_ids(prompts, steps, temperature=1, seed=lengths)
    for prompt, new, seed in zip(prompts, rows, lengths, strict=True):
        logits = oracle(prompt + new)[len(prompt) - 1 : -1]
        assert_won(logits, prompt, new, seed, slack=4 * TYPICAL_ERROR[model.dtype] * logits.std())


def test_products_that_are_split_along_k_serve_a_prompt_and_a_graph(
    make_weights, precision, gpu, assert_won
):
    if gpu == "Emulated Ampere":
        pytest.skip("two multiprocessors need no split")
    config = Config(40, 4, 256, 1, 1, hidden_dim=256, tie_weights=True)
    weights = make_weights(config)
    oracle = reference.GPT2(config, weights)
    model = GPT2.from_state_dict(weights, config=config, dtype=precision, device="cuda")
    ids = np.arange(66).reshape(22, 3) % config.vocab_size
    assert_rows_match(model(ids), oracle(ids), precision)
    prompts = ids.reshape(66, 1).tolist()
    rows = model.generate_ids(prompts, 3, temperature=1, seed=list(range(66)))
    all_logits = oracle(np.hstack([prompts, rows]))[:, :-1]
    slack = 4 * TYPICAL_ERROR[precision] * all_logits.std()
    for seed, (logits, prompt, new) in enumerate(zip(all_logits, prompts, rows, strict=True)):
        assert_won(logits, prompt, new, seed, slack)


@pytest.mark.large
@pytest.mark.parametrize("rows", [1, 2])
def test_a_fused_norm_may_be_wider_than_its_registers(rows, make_weights, precision):
    config = Config(5, 2, 2112 if rows == 1 else 1088, 1, 1, hidden_dim=1)
    weights = make_weights(config)
    ids = [3, 1][:rows]
    logits = GPT2.from_state_dict(weights, config=config, dtype=precision, device="cuda")(ids)
    assert_rows_match(logits, reference.GPT2(config, weights)(ids), precision)


def test_sessions_fork_and_step_together_across_a_page(model, oracle):
    ids = random_ids(63)
    first = model.session(ids)
    sessions = [first, first.fork()]
    for step in ([[5], [6]], [[7], [8]], [[9, 10], [11]]):
        expected = [oracle([*s.ids, *new])[-1] for s, new in zip(sessions, step, strict=True)]
        assert_rows_match(model.feed(sessions, step), np.array(expected), model.dtype)
    first.rewind(5)
    first.feed([12])
    assert_rows_match(first.logits, oracle([*ids[:62], 12])[-1], model.dtype)


def test_penalties_act_on_each_cached_step(model, oracle):
    prompt = random_ids(3)
    (plain,) = model.generate_ids([prompt], 1)
    bias = {plain[0]: -100.0}
    (new,) = model.generate_ids([prompt], 4, repetition_penalty=50.0, logit_bias=bias)
    for step, logits in enumerate(oracle(prompt + new)[2:-1]):
        slack, seen = 4 * TYPICAL_ERROR[model.dtype] * logits.std(), prompt + new[:step]
        logits[plain[0]] -= 100
        logits[seen] *= np.where(logits[seen] < 0, 50, 1 / 50)
        assert logits[new[step]] >= logits.max() - slack


def test_a_hook_acts_on_each_cached_step(model, weights):
    negated = {"h.1.attn.c_proj.weight": -weights["h.1.attn.c_proj.weight"]}
    ids = random_ids(4)
    expected = reference.GPT2(CONFIG, weights | negated)(ids)
    session = model.with_hooks({"blocks.1.z": lambda x, _: -x}).session(ids[:2])
    for position in (2, 3):
        session.feed(ids[position : position + 1])
        assert_rows_match(session.logits, expected[position], model.dtype)


def test_early_starts_do_not_change_a_token(weights, precision, monkeypatch):
    rows = []
    for choice in "01":
        monkeypatch.setenv("GPTKERN_CUDA_EARLY_STARTS", choice)
        model = GPT2.from_state_dict(weights, config=CONFIG, dtype=precision, device="cuda")
        rows += model.generate_ids([random_ids(2)], 3, temperature=1, seed=0)
    assert rows[0] == rows[1]


def test_pages_may_be_reused_and_graphs_too(model):
    prompt = random_ids(3)
    first = model.generate_ids([prompt], 3, temperature=1, seed=1)
    model.generate_ids([random_ids(5, seed=1)], 3, temperature=1, seed=2)
    assert model.generate_ids([prompt], 3, temperature=1, seed=1) == first


@pytest.mark.parametrize(
    ("top_k", "top_p"), [(None, None), (50, None), (None, 0.6), (3000, 0.9)], ids=str
)
def test_a_full_block_samples_from_the_kept_tokens(top_k, top_p, make_weights, gpu, assert_won):
    config = Config(8300, 2, 8, 1, 1)  # enough tokens for all 1,024 threads
    weights = make_weights(config)
    logits = reference.GPT2(config, weights)([3])[0]
    kept = np.argsort(-logits)[:top_k]
    before = np.cumsum(reference.softmax(logits[kept])) - reference.softmax(logits[kept])
    kept = kept[before < (top_p or 2)]
    racing = np.full(config.vocab_size, -np.inf)
    racing[kept] = logits[kept]
    model = GPT2.from_state_dict(weights, config=config, device="cuda")
    rows = model.generate_ids([[3]] * 3, 1, temperature=1, top_k=top_k, top_p=top_p, seed=[0, 1, 2])
    for seed, new in enumerate(rows):
        assert_won([racing], [3], new, seed, slack=4 * TYPICAL_ERROR["float32"] * logits.std())


def test_scores_after_a_shared_context_match_the_oracle(model, oracle):
    rows = [random_ids(70) + random_ids(count, seed=count) for count in (2, 3, 66)]
    lengths = np.array([len(row) for row in rows])
    windows = np.column_stack([np.cumsum(lengths) - lengths, lengths - 1, lengths - 70])
    logprobs, *_ = model._network.engine.score(np.concatenate(rows).astype(np.int32), windows, None)
    logits = np.concatenate([oracle(row)[69:-1] for row in rows])
    targets = np.concatenate([row[70:] for row in rows])
    expected = np.log(reference.softmax(logits))[range(len(targets)), targets]
    assert np.abs(logprobs - expected).max() <= 4 * TYPICAL_ERROR[model.dtype] * logits.std()


def test_a_later_nan_does_not_reach_earlier_tokens(make_weights, precision):
    config = dataclasses.replace(CONFIG, tie_weights=False)
    weights = make_weights(config)
    ids = [*range(10, 29), 7, 8]
    expected = reference.GPT2(config, weights)(ids[:19])
    weights["wte.weight"][7, 0] = weights["wpe.weight"][19, 0] = 3e38  # their sum overflows
    logits = GPT2.from_state_dict(weights, config=config, dtype=precision, device="cuda")(ids)
    assert_rows_match(logits[:19], expected, precision)
    assert np.isnan(logits[19:]).all()


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 1, "top_k": 5}, {"logit_bias": {0: 1.0}}], ids=str
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_partly_nan_row_is_an_error_on_both_devices(sign, options, make_weights, precision):
    config = Config(40, 4, 8, 1, 1)
    weights = make_weights(config)
    # The final norm overflows in one channel. Infinity times 0 is NaN, and in bfloat16, where the
    # head's mean row is taken out and added back, so is infinity less infinity.
    weights["wpe.weight"][:, 0], weights["ln_f.weight"][0] = 1e3, sign * 3e38
    weights["lm_head.weight"][:, 0] = 1
    weights["lm_head.weight"][[20, 30], 0] = 0
    for device in ("cpu", "cuda"):
        model = GPT2.from_state_dict(weights, config=config, dtype=precision, device=device)
        assert np.isnan(model([3])[0]).nonzero()[0].tolist() == [20, 30]
        with pytest.raises(ValueError, match="logits are NaN"):
            model.generate_ids([[3]], 3, **options)
