"""Each command's processor time and peak memory, at a usual input and at ten times it (Linux).

The model is tiny and reads bytes, so that the engine does not hide a command's own costs.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click

from bench import options, targets, texts
from bench.random_checkpoint import write_byte_tokenizer, write_checkpoint
from bench.report import Report, progress
from bench.tables import Figure, Row
from bench.timing import Contestant, take_turns
from gptkern import Config

TINY = Config(vocab_size=257, emb_dim=16, n_heads=1, n_layers=1, bos_id=256, eos_id=256)

# The process reports on itself, since the peak that its parent is told includes the parent's own.
_MEASURED_COMMAND = r"""
import atexit, pathlib, re, runpy, time

@atexit.register
def report():
    peak = re.search(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1]
    pathlib.Path("cost").write_text(f"{time.process_time()} {int(peak) * 1024 / 1e6}")

runpy.run_module("gptkern", run_name="__main__")
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def run(folder: Path, command: str) -> Cost:
    with (folder / "input").open("rb") as stdin:
        done = subprocess.run(
            [sys.executable, "-c", _MEASURED_COMMAND, *command.split()],
            cwd=folder,
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
    if done.returncode:
        raise click.ClickException(f"gptkern {command} failed: {done.stderr}")
    return Cost(*map(float, (folder / "cost").read_text().split()))


def sentences(count: int) -> list[str]:
    """All different, since a text that repeats is scored once."""
    endless = cycle(texts.sentences(None))
    return [f"{number} {text}" for number, text in enumerate(islice(endless, count))]


def prose(folder: Path, size: int) -> None:
    (folder / "input").write_text(" ".join(sentences(size // 20 + 1))[:size])


def turns(folder: Path, size: int) -> None:
    (folder / "input").write_text("Is it far?\n" * size)


def stimuli(folder: Path, size: int) -> None:
    rows = (f"{number}\t{text}\n" for number, text in enumerate(sentences(size)))
    (folder / "input").write_text("item\tsentence\n" + "".join(rows))


def pairs(folder: Path, size: int) -> None:
    rows = (f"{text}\t{text.replace(' ', ' not ', 1)}\n" for text in sentences(size))
    (folder / "input").write_text("good\tbad\n" + "".join(rows))


def frames(folder: Path, size: int) -> None:
    rows = ("{}\t{}\n".format(*text.rstrip(".").rsplit(" ", 1)) for text in sentences(size))
    (folder / "input").write_text("frame\tword\n" + "".join(rows))


def words(folder: Path, size: int) -> None:
    found = enumerate(" ".join(sentences(size // 5 + 1)).split()[:size])
    rows = (f"{number // 1000}\t{number}\t{word}\n" for number, word in found)
    (folder / "input").write_text("story\tzone\tword\n" + "".join(rows))


def workbook(folder: Path, size: int) -> None:
    words(folder, size)
    run(folder, f"surprisal input --column=word --group=story -o words.xlsx {_MODEL}")


def documents(folder: Path, size: int) -> None:
    lines = (json.dumps({"text": text * 10}) + "\n" for text in sentences(size))
    (folder / "input").write_text("".join(lines))


def scores(folder: Path, size: int) -> None:
    documents(folder, size)
    run(folder, f"corpus input -o scores --max-tokens=2 {_MODEL}")


def labelled(folder: Path, size: int) -> None:
    rows = (f"{number % 2}\t{text}\n" for number, text in enumerate(sentences(max(size, 2))))
    (folder / "input").write_text("label\ttext\n" + "".join(rows))


def classifier(folder: Path, size: int) -> None:
    labelled(folder, 10)
    run(folder, f"train input --label=label -o classifier --steps=1 {_MODEL}")
    labelled(folder, size)


def chat(folder: Path, size: int, rows: int = 1) -> None:
    said = zip(cycle(["user", "assistant"]), sentences(max(size, 2) * rows))
    turns = [{"role": role, "content": text} for role, text in said]
    parts = (turns[at : at + max(size, 2)] for at in range(0, len(turns), max(size, 2)))
    (folder / "input").write_text("".join(json.dumps({"messages": one}) + "\n" for one in parts))


def chats(folder: Path, size: int) -> None:
    chat(folder, 4, size)


def text_files(folder: Path, size: int) -> None:
    (folder / "texts").mkdir()
    for number, text in enumerate(sentences(size)):
        (folder / f"texts/{number}.txt").write_text(text * 3)


def table_files(folder: Path, size: int) -> None:
    (folder / "tables").mkdir()
    for number, text in enumerate(sentences(size)):
        (folder / f"tables/{number}.tsv").write_text(f"good\tbad\n{text}\tNot {text}\n")


def parquet(folder: Path, size: int) -> None:
    import pyarrow.parquet

    rows = [{"text": text, "meta": {"kind": n % 2}} for n, text in enumerate(sentences(size + 1))]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "in.parquet")


def parquet_scores(folder: Path, size: int) -> None:
    parquet(folder, size)
    run(folder, f"corpus in.parquet -o scores --max-tokens=2 {_MODEL}")


def checkpoint(folder: Path, size: int) -> None:
    write_checkpoint(folder / "deep", replace(TINY, emb_dim=256, n_layers=size))


class Workload(NamedTuple):
    command: str  # and its options, as the table shows them
    arguments: str
    usual: int
    unit: str
    prepare: Callable[[Path, int], None] = lambda folder, size: None


_MODEL = "--model=../model --threads=1"
_ENDLESS = f"--ignore-eos --keep=512 --temperature=1 --seed=0 {_MODEL}"
_SHORT_RUN = f"input -o run --steps=1 --valid=none {_MODEL}"
WORKLOADS = [
    Workload("generate", f"a -n {{size}} --ignore-eos {_MODEL}", 100, "new tokens"),
    Workload("generate --interactive", f"-n 4 {_ENDLESS}", 1000, "turns of a session", turns),
    Workload("chat", f"-n 4 {_ENDLESS}", 1000, "turns", turns),
    Workload(
        "generate --no-repeat-ngram-size",
        f"3 a -n {{size}} --json {_ENDLESS}",
        20_000,
        "new tokens",
    ),
    Workload(
        "generate --repetition-penalty",
        f"1.2 a -n {{size}} --json {_ENDLESS}",
        20_000,
        "new tokens",
    ),
    Workload("next", f"- {_MODEL}", 100_000, "bytes", prose),
    Workload("score", f"- {_MODEL}", 20_000, "bytes", prose),
    Workload("score --json", f"- {_MODEL}", 20_000, "bytes", prose),
    Workload("perplexity", f"input {_MODEL}", 200_000, "bytes", prose),
    Workload("surprisal", f"input --column=sentence {_MODEL}", 2000, "sentences", stimuli),
    Workload(
        "surprisal --group",
        f"story input --column=word --order=zone {_MODEL}",
        20_000,
        "words",
        words,
    ),
    Workload(
        "surprisal --shade --html", f"page input {_MODEL}", 20_000, "bytes in one text", prose
    ),
    Workload(
        "surprisal words.xlsx",
        f"--column=input_word --group=story -o out.xlsx {_MODEL}",
        2000,
        "words",
        workbook,
    ),
    Workload("pairs", f"input --good=good --bad=bad {_MODEL}", 1000, "pairs", pairs),
    Workload("cloze", f"input --context=frame --target=word {_MODEL}", 2000, "blanks", frames),
    Workload("corpus", f"input -o scores {_MODEL}", 500, "documents", documents),
    Workload("filter", "scores -o kept.gz", 5000, "documents", scores),
    Workload("train", f"input -o run --steps=4 {_MODEL}", 1_000_000, "bytes", prose),
    Workload("train --label", f"label input -o run --epochs=1 {_MODEL}", 1000, "rows", labelled),
    Workload("train --format", f"jsonl {_SHORT_RUN}", 1000, "conversations", chats),
    Workload("train --format", f"jsonl {_SHORT_RUN}", 10_000, "turns of a conversation", chat),
    Workload(
        "train --new --vocab-size",
        "2048 input -o run --steps=1 --threads=1",
        1_000_000,
        "bytes",
        prose,
    ),
    Workload(
        "classify", "input --label=label --model=classifier --threads=1", 2000, "rows", classifier
    ),
    Workload("train texts/", f"-o run --steps=4 {_MODEL}", 2000, "files", text_files),
    Workload("corpus texts/", f"-o scores {_MODEL}", 200, "files", text_files),
    Workload("pairs tables/", f"--good=good --bad=bad {_MODEL}", 500, "files", table_files),
    Workload(
        "train in.parquet", f"--label=meta.kind -o run --steps=4 {_MODEL}", 5000, "rows", parquet
    ),
    Workload("corpus in.parquet", f"-o scores {_MODEL}", 2000, "rows", parquet),
    Workload("filter -o kept.parquet", "scores", 8000, "rows", parquet_scores),
    Workload("info --model", "deep", 12, "layers", checkpoint),
    Workload("convert", "deep converted --tokenizer=../model", 12, "layers", checkpoint),
]


def measure(workload: Workload, scratch: Path, size: int) -> Cost:
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        (folder := Path(name)).joinpath("input").touch()
        workload.prepare(folder, size)
        return run(folder, f"{workload.command} {workload.arguments.format(size=size)}")


def median_costs(contestants: dict[str, Contestant], rounds: int) -> list[Cost]:
    found = take_turns(contestants, rounds=rounds, warm_up=False).rounds
    return [Cost(*map(median, zip(*found[name], strict=True))) for name in contestants]


def growth_of(workload: Workload, scratch: Path, scale: float, rounds: int) -> Row:
    progress(f"Measuring: {workload.command}")
    usual = max(round(workload.usual * scale), 1)
    sizes = {"least": 1, "usual": usual, "large": 10 * usual}
    least, small, large = median_costs(
        {name: lambda _, n=size: measure(workload, scratch, n) for name, size in sizes.items()},
        rounds,
    )
    row: Row = {"Command": workload.command, "Usual input": f"{usual:,} {workload.unit}"}
    for index, (name, form, noise) in enumerate([("Seconds", ".2f", 0.2), ("MB", ",.0f", 2)]):
        row[name] = " / ".join(f"{cost[index]:{form}}" for cost in (least, small, large))
        # Start-up would hide any growth. Where the rest is too little to measure, noise stands in.
        ratio = (large[index] - least[index]) / max(small[index] - least[index], noise)
        row[f"{name}, growth"] = Figure(max(ratio, 0), "{:.1f}x", at_most=targets.GROWTH)
    return row


@options.subcommand(
    click.argument(
        "commands", nargs=-1, type=click.Choice(sorted({c.command.split()[0] for c in WORKLOADS}))
    ),
    options.rounds(),
    click.option("--scale", default=1.0, type=click.FloatRange(0), help="Of the usual inputs."),
)
def growth(report: Report, commands: tuple[str, ...], scale: float, rounds: int) -> None:
    """Each command's time and memory at ten times the input: all, or the COMMANDS named."""
    report.settings["threads"] = 1
    workloads = [
        workload
        for workload in WORKLOADS
        if not commands or workload.command.split()[0] in commands
    ]
    with tempfile.TemporaryDirectory() as scratch:
        write_byte_tokenizer(write_checkpoint(Path(scratch, "model"), TINY))
        rows = [growth_of(workload, Path(scratch), scale, rounds) for workload in workloads]
    report.table("The least input / the usual / ten times that", rows)
