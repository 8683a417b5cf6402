"""LoRA adapters, made by PEFT itself."""

import copy
import dataclasses
import json
import shutil
import tracemalloc

import numpy as np
import pytest
from checkpoint_writers import liven
from safetensors.numpy import load_file, save_file

import gptkern
from gptkern import GPT2, CheckpointError, Config
from gptkern._checkpoints import adapter_settings
from gptkern._checkpoints.loading import open_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

IDS = [[5, 17, 299, 3, 250, 41, 8]]
BLOCKS = ["c_attn", "c_proj", "c_fc"]
KEY = "base_model.model.transformer.h.0.attn.c_attn"


@pytest.fixture(scope="module")
def base(write_checkpoint, tiny_config):
    return write_checkpoint(dataclasses.replace(tiny_config, tie_weights=True))


@pytest.fixture(scope="module")
def train(need, base, tmp_path_factory):
    """Saves an adapter whose every trained value has moved. Returns its folder and its logits."""
    torch, transformers, peft = need("torch"), need("transformers"), need("peft")

    def make(kind="GPT2LMHeadModel", source=base, vocab_size=None, save={}, **options):  # noqa: B006
        torch.manual_seed(0)
        model = getattr(transformers, kind).from_pretrained(source, num_labels=3)
        if vocab_size:
            model.resize_token_embeddings(vocab_size, mean_resizing=False)
        model = peft.get_peft_model(model, peft.LoraConfig(**{"r": 4, **options}))
        liven(torch, torch.nn.ParameterList(p for p in model.parameters() if p.requires_grad))
        folder = tmp_path_factory.mktemp("adapter")
        model.save_pretrained(folder, **save)
        with torch.no_grad():
            return folder, model.eval()(torch.tensor(IDS))[0].numpy()

    return make


@pytest.fixture(scope="module")
def plain(train):
    return train(task_type="CAUSAL_LM")


@pytest.fixture
def edited(plain, tmp_path):
    def edit(tensors=lambda stored: stored, **settings):
        folder = shutil.copytree(plain[0], tmp_path / "edited", dirs_exist_ok=True)
        path, weights = folder / "adapter_config.json", folder / "adapter_model.safetensors"
        path.write_text(json.dumps(json.loads(path.read_text()) | settings))
        save_file(tensors(copy.deepcopy(load_file(weights))), weights)
        return folder

    return edit


def assert_close(model, expected):
    np.testing.assert_allclose(model(IDS), expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": BLOCKS, "lora_alpha": 3, "lora_dropout": 0.3},
        {"target_modules": "all-linear", "use_rslora": True},
        {"target_modules": r".*\.1\.mlp\.c_.*", "fan_in_fan_out": False},
        {"target_modules": BLOCKS, "exclude_modules": ["mlp.c_proj"], "layers_to_transform": 0},
        {"layers_to_transform": [1], "layers_pattern": "h", "target_modules": ["c_fc"]},
        {
            "target_modules": BLOCKS,
            "rank_pattern": {"attn.c_proj": 2, r"^transformer\.h\.1\..*c_fc": 7},
            "alpha_pattern": {"c_attn": 1, "h.0.mlp.c_proj": 20},
        },
        {"target_modules": BLOCKS, "use_dora": True},
        {"target_modules": ["wte", "wpe", "lm_head"], "use_dora": True},
        {"bias": "all"},
        {"bias": "lora_only", "lora_bias": True, "target_modules": BLOCKS},
        {"target_modules": ["wte", "wpe"]},
        {"target_modules": ["lm_head"]},
        {"target_modules": ["wte", "c_attn"], "save": {"save_embedding_layers": True}},
        {"modules_to_save": ["wte", "ln_f"]},
        {"modules_to_save": ["lm_head"]},
        {"modules_to_save": ["wte", "lm_head"]},
        {"modules_to_save": ["mlp"], "target_modules": BLOCKS},
        {"modules_to_save": ["wte"], "ensure_weight_tying": True},
        {"modules_to_save": ["lm_head"], "ensure_weight_tying": True},
        {"modules_to_save": ["transformer.wte"], "ensure_weight_tying": True},
        {"vocab_size": 303},
        {"vocab_size": 303, "modules_to_save": ["wte"]},
        {"vocab_size": 303, "modules_to_save": ["wte", "lm_head"]},
        {"vocab_size": 303, "target_modules": ["wte", "lm_head"]},
        {"init_lora_weights": "gaussian", "save": {"safe_serialization": False}},
        {"init_lora_weights": "orthogonal"},
        {"init_lora_weights": False},
    ],
    ids=str,
)
def test_an_adapter_gives_pefts_logits(train, base, options):
    folder, expected = train(**options)
    assert np.abs(GPT2.from_pretrained(base)(IDS) - expected[..., :300]).max() > 0.05
    assert_close(GPT2.from_pretrained(folder), expected)


@pytest.mark.parametrize("seed", range(6))
def test_any_mixture_of_options_on_an_untied_base(train, tiny_folder, seed):
    random = np.random.default_rng(seed)
    modules = random.permutation([*BLOCKS, "wte", "wpe", "lm_head", "h.1.attn.c_proj"]).tolist()
    folder, expected = train(
        source=tiny_folder,
        target_modules=modules[:3],
        modules_to_save=[name for name in modules[3:5] if "c_proj" not in name],
        r=int(random.integers(1, 9)),
        lora_alpha=float(random.uniform(0.5, 8)),
        use_dora=bool(random.integers(2)),
        use_rslora=bool(random.integers(2)),
    )
    assert_close(GPT2.from_pretrained(tiny_folder, adapter=folder), expected)


@pytest.mark.parametrize("options", [{}, {"target_modules": "all-linear"}, {"vocab_size": 301}])
def test_a_class_head_comes_with_its_adapter(train, options, tmp_path):
    folder, expected = train("GPT2ForSequenceClassification", task_type="SEQ_CLS", **options)
    for source in (folder, gptkern.convert(folder, tmp_path)):
        model = GPT2.from_pretrained(source)
        assert model.config.n_classes == 3
        np.testing.assert_allclose(model(IDS)[:, -1], expected, rtol=0, atol=1e-3)


def test_an_adapter_for_the_body_alone(train, base):
    folder, hidden = train("GPT2Model", task_type="FEATURE_EXTRACTION", target_modules=r"h\.0.*_fc")
    assert_close(
        GPT2.from_pretrained(folder), hidden @ gptkern.load_weights(base)[1]["wte.weight"].T
    )


def test_every_way_to_name_an_adapter(plain, base, tmp_path):
    folder, expected = plain
    both = shutil.copytree(base, tmp_path / "both")
    shutil.copytree(folder, both, dirs_exist_ok=True)
    merged = gptkern.convert(base, tmp_path / "merged", adapter=folder)
    for model in [
        GPT2.from_pretrained(base, adapter=folder),
        GPT2.from_pretrained(folder / "adapter_model.safetensors"),
        GPT2.from_pretrained(folder.parent, subfolder=folder.name),
        GPT2.from_pretrained(both),
        GPT2.from_pretrained(both, adapter=both),
        GPT2.from_pretrained(merged),
        gptkern.reference.GPT2.from_pretrained(base, adapter=folder),
        GPT2.from_state_dict(gptkern.load_weights(base, adapter=folder)[1], n_heads=3),
    ]:
        assert_close(model, expected)
        assert model.config.tie_weights
    found = GPT2.from_pretrained(folder).origin
    assert (found.source, found.adapter) == (str(base), str(folder))

    with pytest.warns(UserWarning, match="adapter beside .* is not applied"):
        assert_close(
            GPT2.from_pretrained(both / "model.safetensors"), GPT2.from_pretrained(base)(IDS)
        )
    with pytest.raises(CheckpointError, match="has an adapter of its own"):
        GPT2.from_pretrained(both, adapter=folder)
    with pytest.raises(FileExistsError, match="holds an adapter"):
        gptkern.convert(both, both, overwrite=True)


def test_an_adapters_own_tokenizer_wins(edited, base):
    folder = edited()
    assert len(GPT2.from_pretrained(folder).tokenizer.encode(" cat")) == 1
    shutil.copy(base / "vocab.json", folder)
    (folder / "merges.txt").write_text("#version: 0.2\nĠ t\n", "utf-8")
    for model in (GPT2.from_pretrained(folder), GPT2.from_pretrained(base, adapter=folder)):
        assert len(model.tokenizer.encode(" cat")) == 4


def test_a_start_token_that_the_adapter_added_starts_the_texts(train, base, need):
    folder, _ = train(vocab_size=301)
    tokenizer = need("transformers").AutoTokenizer.from_pretrained(base)
    tokenizer.add_special_tokens({"bos_token": "<|start|>"})
    tokenizer.save_pretrained(folder)
    with pytest.warns(UserWarning, match="start token"):
        assert GPT2.from_pretrained(folder).config.bos_id == 300


def test_commands_take_an_adapter(plain, base, run_cli, tmp_path):
    expected = run_cli("next", "The cat", "--model", plain[0]).out
    assert expected not in ("", run_cli("next", "The cat", "--model", base).out)
    assert run_cli("convert", base, tmp_path / "merged", "--adapter", plain[0]).code == 0
    for model in (["--model", base, "--adapter", plain[0]], ["--model", tmp_path / "merged"]):
        assert run_cli("next", "The cat", *model).out == expected

    (tmp_path / "a.jsonl").write_text('{"text": "The cat sat"}\n')
    job = ["corpus", tmp_path / "a.jsonl", "-o", tmp_path / "job", "--model"]
    assert run_cli(*job, base, "--adapter", plain[0]).code == 0
    refused = run_cli(*job, base)
    assert refused.code and f"with the adapter {plain[0]}" in refused.err
    assert run_cli(*job, tmp_path / "merged").code == 0


def test_a_clusters_workers_merge_the_adapter(need, plain, base, run_cli, tmp_path, monkeypatch):
    (tmp_path / "a.jsonl").write_text('{"text": "The cat sat"}\n')
    monkeypatch.chdir(plain[0].parent)
    job = ["corpus", tmp_path / "a.jsonl", "--model", base, "--adapter", plain[0].name, "-o"]
    with need("distributed").LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address="127.0.0.1:0",
    ) as cluster:
        assert run_cli(*job, tmp_path / "job", "--scheduler", cluster.scheduler_address).code == 0
    row = json.loads((tmp_path / "job/part-00000-000000.jsonl").read_text())
    expected = GPT2.from_pretrained(plain[0]).score("The cat sat").perplexity
    assert row["perplexity"] == pytest.approx(expected, rel=1e-5)


def test_every_option_of_peft_is_followed_or_refused_by_name(need, edited):
    accepted = adapter_settings._FOLLOWED | adapter_settings._WITHOUT_EFFECT
    options = {field.name for field in dataclasses.fields(need("peft").LoraConfig)}
    assert accepted < options
    for name in [*(options - accepted), "an_option_of_next_year"]:
        with pytest.raises(CheckpointError, match=f"{name} is set"):
            GPT2.from_pretrained(edited(**{name: [1]}))
    GPT2.from_pretrained(edited(an_option_of_next_year=None))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"peft_type": "PREFIX_TUNING"}, "peft_type is 'PREFIX_TUNING'"),
        ({"task_type": "TOKEN_CLS"}, "task_type is 'TOKEN_CLS'"),
        ({"task_type": "SEQ_CLS"}, "neither it nor its base has the head"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights='pissa'.*merge_and_unload"),
        ({"r": 5}, "lora_A.weight' has the shape"),
        ({"r": 0}, "r must be at least 1"),
        ({"lora_alpha": "8"}, "lora_alpha must be a number"),
        ({"use_dora": True}, "lora_magnitude_vector' is missing"),
        ({"target_modules": ["c_attn", "c_fc"]}, "lacks matrices for .*c_fc"),
        ({"target_modules": ["h.0.attn.c_attn"]}, "has matrices for .*h.1"),
        ({"target_modules": "("}, "pattern .* is not valid"),
        ({"base_model_name_or_path": None}, "names no base model.*adapter="),
        ({"base_model_name_or_path": "/content/drive/gone"}, "drive.gone.*adapter="),
    ],
)
def test_settings_that_do_not_fit_are_errors(edited, settings, message):
    with pytest.raises(CheckpointError, match=message):
        GPT2.from_pretrained(edited(**settings))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        (f"{KEY}.lora_magnitude_vector", np.ones(144), "no place for .*magnitude"),
        (f"{KEY}.lora_B.bias", np.ones(144), "no place for .*lora_B.bias"),
        (f"{KEY.replace('0', '2')}.lora_A.weight", np.ones((4, 48)), "no place for .*h.2"),
        ("base_model.model.v_head.weight", np.ones((1, 48)), "no place for .*v_head"),
        ("base_model.model.transformer.wte.weight", np.ones((300, 7)), "has the shape"),
        (f"{KEY}.lora_B.weight", np.full((144, 4), np.nan), "NaN"),
        (f"{KEY}.lora_B.weight", np.full((144, 4), 3e38), "infinite"),
    ],
)
def test_no_tensor_is_ignored(edited, name, value, message):
    with pytest.raises(CheckpointError, match=message):
        GPT2.from_pretrained(edited(lambda stored: stored | {name: value}, lora_alpha=100))


def test_an_adapter_that_names_itself_or_lacks_a_file(edited, base, tmp_path):
    folder = edited(base_model_name_or_path=str(tmp_path / "edited"))
    with pytest.raises(CheckpointError, match="holds an adapter too"):
        GPT2.from_pretrained(folder)
    with pytest.raises(CheckpointError, match="no PEFT adapter"):
        GPT2.from_pretrained(base, adapter=base)
    (folder / "adapter_config.json").unlink()
    with pytest.raises(CheckpointError, match=r"adapter_config\.json is missing"):
        GPT2.from_pretrained(folder)


def test_the_merged_bits_do_not_depend_on_the_order_of_the_sum(plain, edited):
    def reordered(stored):
        return {
            name: np.ascontiguousarray(np.flip(tensor, 0 if "lora_A" in name else 1))
            for name, tensor in stored.items()
        }

    first, second = (gptkern.load_weights(folder)[1] for folder in (plain[0], edited(reordered)))
    assert all(np.array_equal(first[name], second[name]) for name in first)


def test_merging_and_converting_hold_one_tensor_at_a_time(train, write_checkpoint, tmp_path):
    config = Config(300, 32, 96, 3, 16, qkv_bias=True)
    folder, _ = train(source=write_checkpoint(config, tokenizer=False), target_modules=BLOCKS)
    open_checkpoint(folder)  # so that no import is counted
    tracemalloc.start()
    try:
        gptkern.convert(folder, tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < config.num_bytes() / 4
