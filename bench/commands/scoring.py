"""What the scoring commands cost beyond the engine, and what common beginnings save."""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path

import click
import numpy as np

from bench import options
from bench.report import Report
from bench.tables import RATIO, SECONDS, SHARE, Figure, Row
from bench.texts import read_sentences
from bench.texts import sentences as sentences_of_the_job
from bench.timing import Contestant, Samples, take_turns, timed
from gptkern import GPT2

# One with an expected word, one that is wide open, and one where words take several tokens.
CONTEXTS = (
    "She went to the post office to send him a",
    "When the meeting was over, we all saw the",
    "The drug that the doctor gave her was one called",
)


@dataclass
class Scoring:
    report: Report
    blimp: Path
    source: str
    threads: int
    rounds: int
    scratch: Path

    @cached_property
    def sentences(self) -> list[str]:
        """Each once: the command scores a repeated sentence once, which the others would not."""
        return list(dict.fromkeys(read_sentences(self.blimp)))

    @cached_property
    def model(self) -> GPT2:
        model = GPT2.from_pretrained(self.source, threads=self.threads)
        model.score(self.sentences[:8])
        return model

    @cached_property
    def rows(self) -> list[list[int]]:
        return self.encode(self.sentences)

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [[self.model.config.bos_id, *self.model.tokenizer.encode(text)] for text in texts]

    def take_turns(self, **contestants: Contestant) -> Samples:
        return take_turns(contestants, rounds=self.rounds, warm_up=False)

    def command(self, *arguments: str | Path) -> Contestant:
        """A whole command, in a new process, with a new output in each round."""
        line = [sys.executable, "-m", "gptkern", *arguments, f"--threads={self.threads}"]
        line += [f"--model={self.source}", "-o"]

        def run() -> None:
            output = Path(tempfile.mkdtemp(dir=self.scratch), "out")
            subprocess.run([*line, output], check=True, stdout=subprocess.DEVNULL)

        return timed(run)

    def command_on(self, name: str, texts: list[str]) -> Contestant:
        path = Path(tempfile.mkdtemp(dir=self.scratch), "input.jsonl")
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        return self.command(name, path)


def context(setup: Scoring) -> list[Row]:
    """Four continuations of a 200-token context."""
    tokenizer = setup.model.tokenizer
    text = tokenizer.decode(tokenizer.encode(" ".join(setup.sentences[:100]))[:200])
    endings = (
        " and then it rained.",
        " but nobody came.",
        " in the old house.",
        " as we all know.",
    )
    cases = [(text, ending) for ending in endings]
    one, four = (partial(setup.model.loglikelihood, some) for some in (cases[:1], cases))
    found = setup.take_turns(one=timed(one), four=timed(four))
    same = four() == [setup.model.loglikelihood([case])[0] for case in cases]
    return [
        {
            "One, s": Figure(found.median("one"), "{:.3f}"),
            "Four, s": Figure(found.median("four"), "{:.3f}"),
            "Ratio": Figure(found.ratio("four", "one"), RATIO, at_most=1.4),
            "Same bits as four calls": "yes" if same else "NO",
        }
    ]


def pairs(setup: Scoring) -> list[Row]:
    """Minimal pairs side by side, against the same sentences with each pair parted."""
    rows = setup.rows[:256]
    score = partial(timed, setup.model.score_ids)
    found = setup.take_turns(together=score(rows), apart=score(rows[::2] + rows[1::2]))
    return [
        {
            "Side by side, s": Figure(found.median("together"), SECONDS),
            "Parted, s": Figure(found.median("apart"), SECONDS),
            "Gain": Figure(found.ratio("apart", "together"), RATIO, at_least=1.1),
        }
    ]


def _against_engine(
    setup: Scoring, name: str, engine_rows: list[list[int]], whole: Contestant, least: Contestant
) -> Row:
    found = setup.take_turns(
        engine=timed(setup.model.score_ids, engine_rows), whole=whole, start_up=least
    )
    engine = sum(len(row) - 1 for row in engine_rows) / found.median("engine")
    n_tokens, seconds = sum(len(row) - 1 for row in setup.rows), found.median("whole")
    rate = n_tokens / (seconds - found.median("start_up"))
    return {
        "Command": name,
        "Tokens/s": Figure(rate),
        "The engine's": Figure(engine),
        "Start-up, s": Figure(found.median("start_up"), SECONDS),
        "Share of engine": Figure(rate / engine, SHARE, at_least=0.85),
        "With start-up": Figure(n_tokens / seconds / engine, SHARE),
    }


def commands(setup: Scoring) -> list[Row]:
    """Commands against the engine on the same sentences; pairs against it on unpaired ones."""
    rows = []
    for name in ("surprisal", "corpus"):
        runs = (setup.command_on(name, texts) for texts in (setup.sentences, setup.sentences[:1]))
        rows.append(_against_engine(setup, name, setup.rows, *runs))
    one_pair = setup.scratch / "one.jsonl"
    one_pair.write_text('{"sentence_good": "It is.", "sentence_bad": "It are."}')
    columns = "--good=sentence_good", "--bad=sentence_bad"
    runs = (setup.command("pairs", path, *columns) for path in (setup.blimp, one_pair))
    unpaired = setup.encode(sentences_of_the_job(setup.blimp))
    return [*rows, _against_engine(setup, "pairs", unpaired, *runs)]


def words(setup: Scoring) -> list[Row]:
    """Ten next words against 100 greedy tokens, after a 10-token context."""
    model, rows = setup.model, []
    for text in CONTEXTS:
        assert len(model.tokenizer.encode(text)) == 10
        found = setup.take_turns(
            search=timed(model.next_words, text, 10),
            generation=timed(model.generate, text, 100, stop_at_eos=False),
        )
        rows.append(
            {
                "Context": text,
                "Ten words, s": Figure(found.median("search"), "{:.3f}"),
                "100 tokens, s": Figure(found.median("generation"), "{:.3f}"),
                "Ratio": Figure(found.ratio("search", "generation"), RATIO, at_most=1.0),
            }
        )
    return rows


def minicons(setup: Scoring) -> list[Row]:
    """Corrected surprisal: minicons once loaded, against the whole command."""
    if not find_spec("minicons"):
        setup.report.note("minicons is left out: it must be installed.")
        return []
    setup.report.uses("minicons", "torch")
    import torch
    from minicons.scorer import IncrementalLMScorer

    torch.set_num_threads(setup.threads)
    score = partial(
        IncrementalLMScorer(setup.source).token_score,
        surprisal=True,
        base_two=True,
        bos_token=True,
        bow_correction=True,
    )
    texts = sorted(setup.sentences, key=lambda text: len(setup.model.tokenizer.encode(text)))
    sample = texts[:: len(texts) // 32 + 1]
    differences = []
    for tokens, words in zip(score(sample), setup.model.word_surprisal(sample), strict=True):
        firsts = np.cumsum([1] + [word.n_tokens for word in words[:-1]])
        sums = np.add.reduceat([bits for _, bits in tokens], firsts)
        # minicons leaves out the first word's term for the start of the text.
        differences += [abs(a - b.surprisal) for a, b in zip(sums[1:], words[1:], strict=True)]
    batches = [texts[at : at + 32] for at in range(0, len(texts), 32)]  # with little padding
    found = setup.take_turns(
        ours=setup.command_on("surprisal", setup.sentences),
        theirs=timed(lambda: list(map(score, batches))),
    )
    return [
        {
            "minicons, s": Figure(found.median("theirs"), SECONDS),
            "gptkern surprisal, s": Figure(found.median("ours"), SECONDS),
            "Ratio": Figure(found.ratio("theirs", "ours"), RATIO, at_least=1.5),
            "Largest difference, bits": Figure(max(differences), "{:.4f}"),
        }
    ]


PARTS = {part.__name__: part for part in (context, pairs, commands, words, minicons)}


@options.subcommand(
    click.argument("blimp", type=options.FILE),
    click.argument("parts", nargs=-1, type=click.Choice(list(PARTS))),
    options.rounds(),
    options.threads,
    options.model,
)
def scoring(
    report: Report, blimp: Path, parts: tuple[str, ...], rounds: int, threads: int, model: str
) -> None:
    """Scoring's commands and calls: all, or the PARTS named.

    BLIMP is JSON Lines with sentence_good and sentence_bad.
    """
    with tempfile.TemporaryDirectory() as scratch:
        setup = Scoring(report, blimp, model, threads, rounds, Path(scratch))
        for name in parts or PARTS:
            report.table(PARTS[name].__doc__.rstrip("."), PARTS[name](setup))
