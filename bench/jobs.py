"""The jobs that every runtime is timed on."""

from dataclasses import dataclass, field
from typing import Any

from bench import roof
from bench.runtimes import Rows, Runtime
from bench.timing import seconds_of
from gptkern import Config

NAMES = ("decode", "batch", "prompt", "kv-free", "score", "sentences")
LONGEST_ROW = 1024


@dataclass(frozen=True)
class Job:
    rows: Rows
    tokens: int  # what "tokens a second" counts
    steps: list[roof.Step]
    new_tokens: int = 0  # with none, the rows are scored
    options: dict[str, Any] = field(default_factory=dict)


def generating(config: Config, rows: Rows, new_tokens: int, **options: Any) -> Job:
    """Counts the tokens written."""
    steps = roof.generation(config, len(rows), len(rows[0]), new_tokens)
    return Job(rows, len(rows) * new_tokens, steps, new_tokens, options)


def reading(config: Config, prompt: list[int], **options: Any) -> Job:
    """Counts the tokens read on the way to one new token."""
    return Job([prompt], len(prompt), roof.generation(config, 1, len(prompt), 1), 1, options)


def scoring(config: Config, rows: Rows) -> Job:
    """Counts the tokens scored: all but the first of each row."""
    fed = [len(row) - 1 for row in rows]
    return Job(rows, sum(fed), [roof.forward(config, fed, every_row=True)])


def standard(config: Config, ids: list[int], sentences: Rows) -> dict[str, Job]:
    return {
        "decode": generating(config, [ids[:16]], 128),
        "batch": generating(config, [ids[at : at + 16] for at in range(0, 256, 16)], 32),
        "prompt": reading(config, ids[:512]),
        "kv-free": reading(config, ids[:512], use_cache=False),
        "score": scoring(config, [ids[:LONGEST_ROW]]),
        "sentences": scoring(config, sentences),
    }


def run(runtime: Runtime, job: Job) -> None:
    if job.new_tokens:
        results = runtime.generate(job.rows, job.new_tokens, **job.options)
        expected = [job.new_tokens] * len(job.rows)
    else:
        results = runtime.score(job.rows)
        expected = [len(row) - 1 for row in job.rows]
    if [len(result) for result in results] != expected:
        raise RuntimeError(f"{type(runtime).__name__} returned the wrong number of tokens")


def rate(runtime: Runtime, job: Job) -> float:
    """Tokens a second, in one run."""
    return job.tokens / seconds_of(lambda: run(runtime, job))
