"""Measures what the scoring commands cost beyond the engine's own work.

python -m bench.scoring_speed --blimp blimp-sample.jsonl [context] [commands] [minicons] [growth]
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import click
import numpy as np
from safetensors.numpy import save_file

from bench.report import RATIO, SHARE, Figure, Report, Row
from bench.timing import seconds_of
from gptkern import GPT2, Config, info
from gptkern._checkpoints.huggingface import settings_for
from gptkern._shapes import tensor_shapes

MODEL = "openai-community/gpt2"
SECONDS = "{:.2f}"


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of private memory


@dataclass
class Bench:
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
        start = self.model.config.bos_id
        return [[start, *self.model.tokenizer.encode(text)] for text in self.sentences]

    @cached_property
    def surprisal(self) -> Cost:
        return self.run("surprisal", self.sentences)

    def run(self, command: str, texts: list[str], *options: str) -> Cost:
        """The whole command, in a new process."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        source = folder / "input.jsonl"
        source.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        arguments = [command, source, "-o", folder / "out", f"--threads={self.threads}", *options]
        start, peak = time.perf_counter(), 0
        with subprocess.Popen([sys.executable, "-m", "gptkern", *arguments]) as process:
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
                time.sleep(0.02)
        if process.returncode:
            raise click.ClickException(f"gptkern {command} failed")
        return Cost(time.perf_counter() - start, peak * 1024 / 1e6)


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
    pairs = [(text, ending) for ending in endings]
    one, four = (partial(bench.model.loglikelihood, some) for some in (pairs[:1], pairs))
    t_one, t_four = np.min([(seconds_of(one), seconds_of(four)) for _ in range(7)], axis=0)
    same = four() == [bench.model.loglikelihood([pair])[0] for pair in pairs]
    return [
        {
            "one, s": Figure(t_one, "{:.3f}"),
            "four, s": Figure(t_four, "{:.3f}"),
            "ratio": Figure(t_four / t_one, RATIO, at_most=1.4),
            "same bits as four calls": "yes" if same else "NO",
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
    for name, (seconds, _) in costs.items():
        start_up = bench.run(name, bench.sentences[:1]).seconds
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


def minicons(bench: Bench) -> list[Row]:
    """Corrected surprisal: minicons once loaded, against the whole command."""
    if not find_spec("minicons"):
        return [{"minicons": "is not installed"}]
    ours = bench.surprisal.seconds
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


def growth(bench: Bench) -> list[Row]:
    """`corpus` at ten times the input, with a model too small to hide the job's own costs."""
    config = Config(emb_dim=16, n_heads=1, n_layers=1, qkv_bias=True, tie_weights=True)
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    folder = Path(tempfile.mkdtemp(dir=bench.scratch))
    weights = {name: normal(shape) for name, shape in tensor_shapes(config)}
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(settings_for(config, {})))
    options = (f"--model={folder}", f"--tokenizer={MODEL}", "--max-tokens=16")
    endless = cycle(bench.sentences)
    documents = [" ".join(islice(endless, 45)) for _ in range(2500)]
    small, large = (bench.run("corpus", documents * times, *options) for times in (1, 10))
    size = sum(map(len, documents)) / 1e6
    return [
        {
            "input": f"{size:.0f} and {10 * size:.0f} MB",
            "seconds": f"{small.seconds:.2f} and {large.seconds:.2f}",
            "time": Figure(large.seconds / small.seconds, RATIO, at_most=11),
            "peak MB": f"{small.megabytes:.0f} and {large.megabytes:.0f}",
            "memory": Figure(large.megabytes / small.megabytes, RATIO, at_most=1.05),
        }
    ]


SECTIONS = {section.__name__: section for section in (context, commands, minicons, growth)}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option(
    "--blimp",
    required=True,
    type=click.File(encoding="utf-8-sig"),
    help="JSON Lines with sentence_good and sentence_bad.",
)
@click.option("--threads", default=2, type=click.IntRange(1))
def main(sections: tuple[str, ...], blimp: TextIO, threads: int) -> None:
    pairs = [json.loads(line) for line in blimp if line.strip()]
    # The command scores a repeated sentence once, which the others would not.
    sentences = {pair[key]: None for pair in pairs for key in ("sentence_good", "sentence_bad")}
    report = Report(None, {"isa": info()["isa"], "threads": threads, "sentences": len(sentences)})
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(list(sentences), threads, Path(scratch))
        for name in sections or SECTIONS:
            report.table(SECTIONS[name].__doc__, SECTIONS[name](bench))
    report.finish()


if __name__ == "__main__":
    main()
