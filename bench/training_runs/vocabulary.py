"""A new model with a vocabulary of its own, beside one with GPT-2's."""

from bench.tables import SHARE, Figure, Row
from bench.training_runs.jobs import LOSS, SECONDS
from bench.training_runs.workspace import THREADS, Workspace
from gptkern import GPT2

_SIZE, _MOST_TIME = 2048, 1 / 3


def vocabulary(workspace: Workspace) -> Row:
    """The last tenth is a file of its own, so that both hold out the same text."""
    text = (workspace.data / "tinyshakespeare.txt").read_text()
    first, last = (workspace.work / name for name in ("first.txt", "last.txt"))
    first.write_text(text[: len(text) * 9 // 10])
    last.write_text(held := text[len(text) * 9 // 10 :])
    ours, usual = (
        workspace.train(name, first, "--valid", last, "--new", *flags, threads=THREADS)
        for name, flags in [("own-tokens", ["--vocab-size", _SIZE]), ("gpt2-tokens", [])]
    )
    models = [GPT2.from_pretrained(run.folder, threads=THREADS) for run in (ours, usual)]
    bits, usual_bits = (model.perplexity(held).bits_per_byte for model in models)
    figures = {
        "Bits per byte, with GPT-2's tokens": Figure(usual_bits, LOSS),
        f"With {_SIZE:,}": Figure(bits, LOSS, at_most=usual_bits),
        "The command, with GPT-2's tokens": Figure(usual.seconds, SECONDS),
        "Share of that time": Figure(ours.seconds / usual.seconds, SHARE, at_most=_MOST_TIME),
    }
    if workspace.with_pytorch:
        from transformers import AutoTokenizer

        theirs = AutoTokenizer.from_pretrained(ours.folder).encode(held, verbose=False)
        figures["transformers gives the same ids"] = Figure(
            theirs == models[0].tokenizer.encode(held), at_least=1
        )
    return figures
