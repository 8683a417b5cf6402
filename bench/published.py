"""Reproduces GPT-2 124M's published results from local copies of the test sets.

python -m bench.published --wikitext wikitext2-test.txt --lambada lambada-test.jsonl
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import click

from bench.options import DTYPES
from bench.report import Figure, Row, markdown

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def compare(name: str, value: float, published: float, tolerance: float) -> Row:
    return {
        "result": name,
        "gptkern": f"{value:.4f}",
        "published": str(published),
        "difference": Figure(abs(value - published), "{:.4f}", at_most=tolerance),
    }


def wikitext_rows(path: Path, dtype: str, device: str, threads: int | None) -> list[Row]:
    options = ["--stride=1024", "--no-bos", "--json", f"--dtype={dtype}", f"--device={device}"]
    options += [f"--threads={threads}"] if threads else []
    command = [sys.executable, "-m", "gptkern", "perplexity", str(path), *options]
    totals = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    name = f"WikiText-2 perplexity ({totals['n_tokens']:,} tokens)"
    return [compare(name, totals["perplexity"], 29.94, 0.05)]


def lambada_rows(path: Path, dtype: str, device: str, threads: int | None) -> list[Row]:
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


@click.command(help=__doc__)
@click.option("--wikitext", type=_FILE, help="The raw test split, rows joined by two newlines.")
@click.option("--lambada", type=_FILE, help="OpenAI's form of the test set, as JSON Lines.")
@click.option("--dtype", type=click.Choice(DTYPES), default="float32")
@click.option("--device", default="cpu")
@click.option("--threads", type=click.IntRange(1))
def main(
    wikitext: Path | None, lambada: Path | None, dtype: str, device: str, threads: int | None
) -> None:
    if not wikitext and not lambada:
        raise click.UsageError("give --wikitext, --lambada or both")
    rows = wikitext_rows(wikitext, dtype, device, threads) if wikitext else []
    rows += lambada_rows(lambada, dtype, device, threads) if lambada else []
    click.echo(markdown(rows))
    sys.exit(
        any(isinstance(cell, Figure) and not cell.met for row in rows for cell in row.values())
    )


if __name__ == "__main__":
    main()
