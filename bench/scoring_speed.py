"""Measures what the scoring commands cost beyond the engine's own work.

python -m bench.scoring_speed --blimp blimp-sample.jsonl [SECTIONS]
"""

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

from bench.report import RATIO, SHARE, Figure, Report, Row
from bench.texts import read_sentences
from bench.texts import sentences as sentences_of_the_job
from bench.timing import seconds_of
from gptkern import GPT2, info

MODEL = "openai-community/gpt2"
SECONDS = "{:.2f}"
# One with an expected word, one that is wide open, and one where words take several tokens.
CONTEXTS = (
    "She went to the post office to send him a",
    "When the meeting was over, we all saw the",
    "The drug that the doctor gave her was one called",
)


@dataclass
class Bench:
    blimp: Path
    sentences: list[str]
    threads: int
    scratch: Path

    @cached_property
    def model(self) -> GPT2:
        model = GPT2.from_pretrained(MODEL, threads=self.threads)
        model.score(self.sentences[:8])
        return model

    @cached_property
    def rows(self) -> list[list[int]]:
        return self.encode(self.sentences)

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [[self.model.config.bos_id, *self.model.tokenizer.encode(text)] for text in texts]

    @cached_property
    def surprisal(self) -> float:
        return self.run("surprisal", self.sentences)

    def run(self, command: str, texts: list[str]) -> float:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        source = folder / "input.jsonl"
        source.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        return self.seconds(command, source, "-o", folder / "out")

    def seconds(self, *arguments: str | Path) -> float:
        """Of a whole command, in a new process."""
        line = [sys.executable, "-m", "gptkern", *arguments, f"--threads={self.threads}"]
        return seconds_of(partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL))


def context(bench: Bench) -> list[Row]:
    """Four continuations of a 200-token context."""
    tokenizer = bench.model.tokenizer
    text = tokenizer.decode(tokenizer.encode(" ".join(bench.sentences[:100]))[:200])
    endings = (
        " and then it rained.",
        " but nobody came.",
        " in the old house.",
        " as we all know.",
    )
    cases = [(text, ending) for ending in endings]
    one, four = (partial(bench.model.loglikelihood, some) for some in (cases[:1], cases))
    t_one, t_four = np.min([(seconds_of(one), seconds_of(four)) for _ in range(7)], axis=0)
    same = four() == [bench.model.loglikelihood([case])[0] for case in cases]
    return [
        {
            "one, s": Figure(t_one, "{:.3f}"),
            "four, s": Figure(t_four, "{:.3f}"),
            "ratio": Figure(t_four / t_one, RATIO, at_most=1.4),
            "same bits as four calls": "yes" if same else "NO",
        }
    ]


def pairs(bench: Bench) -> list[Row]:
    """Minimal pairs side by side, against the same sentences with each pair parted."""
    rows = bench.rows[:256]
    orders = [partial(bench.model.score_ids, some) for some in (rows, rows[::2] + rows[1::2])]
    together, apart = np.min([list(map(seconds_of, orders)) for _ in range(3)], axis=0)
    return [
        {
            "side by side, s": Figure(together, SECONDS),
            "parted, s": Figure(apart, SECONDS),
            "gain": Figure(apart / together, RATIO, at_least=1.1),
        }
    ]


def commands(bench: Bench) -> list[Row]:
    """The commands against the engine, which is timed before and after them."""
    n_tokens = sum(len(row) - 1 for row in bench.rows)
    before = seconds_of(partial(bench.model.score_ids, bench.rows))
    costs = {"surprisal": bench.surprisal, "corpus": bench.run("corpus", bench.sentences)}
    after = seconds_of(partial(bench.model.score_ids, bench.rows))
    engine = (before + after) / 2
    rows: list[Row] = [
        {"job": name, "seconds": Figure(seconds, SECONDS), "tokens/s": Figure(n_tokens / seconds)}
        for name, seconds in (("score_ids, before", before), ("score_ids, after", after))
    ]
    for name, seconds in costs.items():
        start_up = bench.run(name, bench.sentences[:1])
        rows.append(
            {
                "job": f"gptkern {name}",
                "seconds": Figure(seconds, SECONDS),
                "tokens/s": Figure(n_tokens / (seconds - start_up)),
                "of which start-up": Figure(start_up, SECONDS),
                "share of engine": Figure(engine / (seconds - start_up), SHARE, at_least=0.85),
                "with start-up": Figure(engine / seconds, SHARE),
            }
        )
    return rows


def verdicts(bench: Bench) -> list[Row]:
    """The command `pairs` against the engine's job `sentences`, best of three turns each."""
    rows = bench.encode(sentences_of_the_job(bench.blimp))
    one_pair = bench.scratch / "one.jsonl"
    one_pair.write_text('{"sentence_good": "It is.", "sentence_bad": "It are."}')
    options = ("--good=sentence_good", "--bad=sentence_bad", "-o", bench.scratch / "out.csv")
    turns = [
        (
            seconds_of(partial(bench.model.score_ids, rows)),
            bench.seconds("pairs", bench.blimp, *options),
            bench.seconds("pairs", one_pair, *options),
        )
        for _ in range(3)
    ]
    job, whole, start_up = np.min(turns, axis=0)
    engine = sum(len(row) - 1 for row in rows) / job
    n_tokens = sum(len(row) - 1 for row in bench.rows)
    rate = n_tokens / (whole - start_up)
    return [
        {
            "sentences, tokens/s": Figure(engine),
            "pairs, tokens/s": Figure(rate),
            "start-up, s": Figure(start_up, SECONDS),
            "share of engine": Figure(rate / engine, SHARE, at_least=0.85),
            "with start-up": Figure(n_tokens / whole / engine, SHARE),
        }
    ]


def words(bench: Bench) -> list[Row]:
    """Ten next words against 100 greedy tokens, after a 10-token context, best of five turns."""
    model, rows = bench.model, []
    for text in CONTEXTS:
        assert len(model.tokenizer.encode(text)) == 10
        calls = (
            partial(model.next_words, text, 10),
            partial(model.generate, text, 100, stop_at_eos=False),
        )
        search, generation = np.min([list(map(seconds_of, calls)) for _ in range(5)], axis=0)
        rows.append(
            {
                "context": text,
                "ten words, s": Figure(search, "{:.3f}"),
                "100 tokens, s": Figure(generation, "{:.3f}"),
                "ratio": Figure(search / generation, RATIO, at_most=1.0),
            }
        )
    return rows


def minicons(bench: Bench) -> list[Row]:
    """Corrected surprisal: minicons once loaded, against the whole command."""
    if not find_spec("minicons"):
        return [{"minicons": "is not installed"}]
    ours = bench.surprisal
    import torch
    from minicons.scorer import IncrementalLMScorer

    torch.set_num_threads(bench.threads)
    score = partial(
        IncrementalLMScorer(MODEL).token_score,
        surprisal=True,
        base_two=True,
        bos_token=True,
        bow_correction=True,
    )
    texts = sorted(bench.sentences, key=lambda text: len(bench.model.tokenizer.encode(text)))
    sample = texts[:: len(texts) // 32 + 1]
    differences = []
    for tokens, words in zip(score(sample), bench.model.word_surprisal(sample), strict=True):
        firsts = np.cumsum([1] + [word.n_tokens for word in words[:-1]])
        sums = np.add.reduceat([bits for _, bits in tokens], firsts)
        # minicons leaves out the first word's term for the start of the text.
        differences += [abs(a - b.surprisal) for a, b in zip(sums[1:], words[1:], strict=True)]
    # Batches of like length waste nothing on padding.
    theirs = sum(seconds_of(partial(score, texts[i : i + 32])) for i in range(0, len(texts), 32))
    return [
        {
            "minicons, s": Figure(theirs, SECONDS),
            "gptkern surprisal, s": Figure(ours, SECONDS),
            "ratio": Figure(theirs / ours, RATIO, at_least=1.5),
            "largest difference, bits": Figure(max(differences), "{:.4f}"),
        }
    ]


SECTIONS = {
    section.__name__: section for section in (context, pairs, commands, verdicts, words, minicons)
}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option(
    "--blimp",
    required=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="JSON Lines with sentence_good and sentence_bad.",
)
@click.option("--threads", default=2, type=click.IntRange(1))
def main(sections: tuple[str, ...], blimp: Path, threads: int) -> None:
    # The command scores a repeated sentence once, which the others would not.
    sentences = dict.fromkeys(read_sentences(blimp))
    report = Report(None, {"isa": info()["isa"], "threads": threads, "sentences": len(sentences)})
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(blimp, list(sentences), threads, Path(scratch))
        for name in sections or SECTIONS:
            report.table(SECTIONS[name].__doc__, SECTIONS[name](bench))
    report.finish()


if __name__ == "__main__":
    main()
