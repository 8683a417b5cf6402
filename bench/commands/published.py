"""Reproduces published results from local copies of their data."""

import json
import os
import subprocess
import sys
from pathlib import Path

import click

from bench import options, texts
from bench.commands.published_training import RUNS
from bench.report import Report
from bench.tables import Figure, Row


def compare(name: str, value: float, published: float, tolerance: float) -> Row:
    return {
        "Result": name,
        "gptkern": f"{value:.4f}",
        "Published": str(published),
        "Distance": Figure(abs(value - published), "{:.4f}", at_most=tolerance),
    }


def wikitext_rows(path: Path, dtype: str, device: str, threads: int) -> list[Row]:
    flags = ["--stride=1024", "--no-bos", "--json", f"--dtype={dtype}", f"--device={device}"]
    command = [
        sys.executable,
        "-m",
        "gptkern",
        "perplexity",
        str(path),
        *flags,
        f"--threads={threads}",
    ]
    totals = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    name = f"WikiText-2 perplexity ({totals['n_tokens']:,} tokens)"
    return [compare(name, totals["perplexity"], 29.94, 0.05)]


def lambada_rows(path: Path, dtype: str, device: str, threads: int) -> list[Row]:
    """The harness's own task, with only its data set pointed at the file."""
    os.environ["HF_DATASETS_OFFLINE"] = "1"
    import lm_eval
    import yaml
    from lm_eval.tasks import TaskManager

    from gptkern.integrations.lm_eval import GptkernLM

    definition = Path(lm_eval.__file__).parent / "tasks/lambada/lambada_openai.yaml"
    task = yaml.safe_load(definition.read_bytes()) | {
        "dataset_path": "json",
        "dataset_name": None,
        "dataset_kwargs": {"data_files": {"test": str(path)}},
    }
    report = lm_eval.simple_evaluate(
        GptkernLM(dtype=dtype, device=device, threads=threads),
        tasks=[task],
        task_manager=TaskManager(include_defaults=False),
        bootstrap_iters=0,
        log_samples=False,
    )
    results = report["results"][task["task"]]
    count = report["n-samples"][task["task"]]["effective"]
    return [
        compare(f"LAMBADA accuracy ({count:,} passages)", results["acc,none"], 0.3256, 0.001),
        compare("LAMBADA perplexity", results["perplexity,none"], 40.06, 0.05),
    ]


@options.subcommand(
    click.option(
        "--wikitext", type=options.FILE, help="The raw test split, joined by blank lines."
    ),
    click.option("--lambada", type=options.FILE, help="OpenAI's form of the test set (.jsonl)."),
    click.option("--shakespeare", type=options.FILE, help="Tiny Shakespeare, for training."),
    options.some_of("--runs", list(RUNS), "The training runs"),
    click.option("--dtype", type=click.Choice(options.DTYPES), default="float32", help="To score."),
    click.option("--device", default="cpu", help="To score."),
    options.threads,
    fails_on_a_miss=True,
)
def published(
    report: Report,
    wikitext: Path | None,
    lambada: Path | None,
    shakespeare: Path | None,
    runs: list[str],
    dtype: str,
    device: str,
    threads: int,
) -> None:
    """GPT-2's published scores, and the losses of llm.c's and nanoGPT's runs."""
    if not (wikitext or lambada or shakespeare):
        raise click.UsageError("give --wikitext, --lambada or --shakespeare")
    rows = wikitext_rows(wikitext, dtype, device, threads) if wikitext else []
    if lambada:
        rows += lambada_rows(lambada, dtype, device, threads)
        report.uses("lm-eval")
    report.table("Scores", rows)
    for name in runs if shakespeare else ():
        report.table(name, list(RUNS[name](texts.read(shakespeare), threads)))
