import copy
import dataclasses
import io

import numpy as np
import pytest

from gptkern import GPT2, plots, reference

IDS = [5, 280, 17, 299, 100, 3, 3]


@pytest.fixture(scope="module")
def classifier(tiny_config, write_checkpoint):
    folder = write_checkpoint(dataclasses.replace(tiny_config, n_classes=3, head_bias=True))
    return GPT2.from_pretrained(folder), reference.GPT2.from_pretrained(folder)


def test_the_lens_on_the_last_block_is_the_models_output(tiny_model):
    trace = tiny_model.inspect(IDS)
    assert trace.hidden.shape == (3, 7, 48) and trace.attention.shape == (2, 3, 7, 7)
    assert np.array_equal(tiny_model.logit_lens(trace.hidden)[-1], tiny_model(IDS))


def test_the_trace_starts_at_the_embeddings_and_attends_only_backwards(tiny_config, make_weights):
    weights = make_weights(tiny_config)
    trace = GPT2.from_state_dict(weights, config=tiny_config).inspect(IDS)
    assert np.array_equal(trace.hidden[0], weights["wte.weight"][IDS] + weights["wpe.weight"][:7])
    assert not np.triu(trace.attention, 1).any()
    assert trace.attention.sum(axis=-1) == pytest.approx(1, abs=1e-6)


def test_the_trace_is_that_of_transformers(need, tiny_config, write_checkpoint):
    torch, transformers = need("torch"), need("transformers")
    folder = write_checkpoint(dataclasses.replace(tiny_config, scale_attention_by_layer=True))
    theirs = transformers.GPT2LMHeadModel.from_pretrained(folder, attn_implementation="eager")
    with torch.no_grad():
        result = theirs(torch.tensor([IDS]), output_attentions=True, output_hidden_states=True)
    trace = GPT2.from_pretrained(folder).inspect(IDS)
    assert trace.attention == pytest.approx(np.concatenate(result.attentions), abs=1e-5)
    # The last of their hidden states has been through the final norm.
    assert trace.hidden[:-1] == pytest.approx(np.concatenate(result.hidden_states[:-1]), abs=1e-4)


def test_the_lens_takes_any_array_of_the_right_width(tiny_model):
    hidden = tiny_model.inspect(IDS).hidden
    expected = tiny_model.logit_lens(hidden)
    assert np.array_equal(tiny_model.logit_lens(hidden[::-1].astype(float)), expected[::-1])
    assert np.array_equal(tiny_model.logit_lens(hidden[1, 2].tolist()), expected[1, 2])
    assert tiny_model.logit_lens(hidden[:0]).shape == (0, 7, 300)
    with pytest.raises(ValueError, match=r"\(\.\.\., 48\), not \(3, 48, 7\)"):
        tiny_model.logit_lens(hidden.transpose(0, 2, 1))
    with pytest.raises(TypeError, match="array of real numbers"):
        tiny_model.logit_lens(tiny_model.inspect(IDS))


@pytest.mark.parametrize("ids", [[], [IDS], [1] * 33])
def test_inspect_takes_one_row_that_fits(tiny_model, ids):
    with pytest.raises(ValueError, match="ids"):
        tiny_model.inspect(ids)


def test_classes_are_read_at_the_last_position(classifier):
    model, oracle = classifier
    texts = ["The cat", "The cat sat on the mat", ""]
    rows = [model.tokenizer.encode(text) for text in texts]
    expected = reference.softmax([oracle(row or [299])[-1] for row in rows])
    assert model.classify(texts) == pytest.approx(expected, abs=1e-5)
    padded = reference.softmax([oracle((row + [299] * 4)[:4])[-1] for row in rows])
    assert model.classify(texts, pad_to=4) == pytest.approx(padded, abs=1e-5)
    assert model.classify("cat").shape == (1, 3) and model.classify([]).shape == (0, 3)
    with pytest.warns(UserWarning, match="cut to the 32 tokens"):
        assert model.classify("z" * 40).tolist() == model.classify("z" * 32).tolist()


def test_each_head_refuses_the_work_of_the_other(classifier, tiny_model):
    model, _ = classifier
    for call in (model.generate, model.stream, model.score, model.next_tokens):
        with pytest.raises(ValueError, match=r"class head.*use classify"):
            call("cat")
    with pytest.raises(ValueError, match="cannot classify"):
        tiny_model.classify(["cat"])


def test_a_regression_head_has_a_value_but_no_classes(tiny_config, write_checkpoint):
    model = GPT2.from_pretrained(write_checkpoint(dataclasses.replace(tiny_config, n_classes=1)))
    assert model(IDS)[-1].shape == (1,)
    with pytest.raises(ValueError, match="one output"):
        model.classify(["cat"])


def test_the_attention_plot_shows_the_head_that_was_asked_for(tiny_model):
    trace = tiny_model.inspect(IDS)
    (image,) = plots.attention(trace, -1, 2).axes[0].images
    assert np.array_equal(image.get_array().filled(0), trace.attention[1, 2])
    assert sum(len(axes.images) for axes in plots.attention(trace, 0).axes) == 3
    with pytest.raises(ValueError, match="layer must be from -2 to 1, not 2"):
        plots.attention(trace, 2)


def test_the_lens_plot_ends_in_the_models_prediction(tiny_model):
    cells = plots.logit_lens(tiny_model, tiny_model.inspect(IDS), last=4).axes[0].texts
    assert len(cells) == 3 * 4
    assert cells[-1].get_text() == tiny_model.tokenizer.token_text(tiny_model(IDS)[-1].argmax())


def test_tokens_stay_text_in_a_plot(tiny_model):
    trace = dataclasses.replace(tiny_model.inspect([1, 2, 3]), tokens=[r"$\bad{$", "\x1b[2J", " "])
    for figure in (plots.attention(trace, 0, 0), plots.logit_lens(tiny_model, trace)):
        figure.savefig(io.BytesIO())  # would fail on the first token as a formula
        labels = [label.get_text() for label in figure.axes[0].get_xticklabels()]
        assert labels == [r"$\bad{$", r"\x1b[2J", "' '"]


def test_a_plot_counts_layers_and_heads_from_either_end(need, tiny_model):
    need("matplotlib")
    from gptkern import plots

    trace = tiny_model.inspect(IDS)
    figure = plots.attention(trace, -1, -1)
    assert (figure.get_suptitle(), figure.axes[0].get_title()) == ("Attention in layer 1", "head 2")
    with pytest.raises(TypeError, match=r"trace must be a gptkern\.Trace"):
        plots.attention(tiny_model, 0)


def test_tokens_never_go_to_latex(need, tiny_model):
    with need("matplotlib").rc_context({"text.usetex": True}):
        from gptkern import plots

        trace = tiny_model.inspect(tiny_model.tokenizer.encode("50% $x_1"))
        for figure in (plots.attention(trace, 0, 0), plots.logit_lens(tiny_model, trace)):
            labels = [*figure.axes[0].get_xticklabels(), *figure.axes[0].texts]
            assert labels and not any(label.get_usetex() for label in labels)


def test_attention_rebuilt_as_for_a_gpu_is_the_kernels_own(tiny_model):
    rebuilding = copy.copy(tiny_model)
    rebuilding._network = dataclasses.replace(tiny_model._network, device="cuda")
    own, rebuilt = (model.inspect(range(19)).attention for model in (tiny_model, rebuilding))
    np.testing.assert_allclose(rebuilt, own, atol=1e-5)
