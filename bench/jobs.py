"""The jobs that every runtime is timed on."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from unittest import mock

from bench import roof
from bench.runtimes import Runtime, TokenRows, drafts
from bench.timing import Contestant
from gptkern import Config

NAMES = ("decode", "undrafted", "batch", "prompt", "kv-free", "score", "sentences")
LONGEST_ROW = 1024

# For each row of a job, its new tokens or its log-probabilities.
Results = Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Job:
    kind: Literal["generate", "read", "score"]
    rows: TokenRows
    tokens: int  # what "tokens a second" counts
    passes: list[roof.Pass]
    new_tokens: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    prompts: TokenRows = field(default_factory=list)  # stand in for `rows`, one in each round

    def in_round(self, turn: int) -> "Job":
        if not self.prompts:
            return self
        return replace(self, rows=[self.prompts[turn % len(self.prompts)]])


def generating(config: Config, rows: TokenRows, new_tokens: int, **options: Any) -> Job:
    """Counts the tokens written."""
    passes = roof.generation(config, len(rows), len(rows[0]), new_tokens)
    return Job("generate", rows, len(rows) * new_tokens, passes, new_tokens, options)


def reading(config: Config, prompt: list[int]) -> Job:
    """Counts the tokens read into a cache, on the way to one new token."""
    return Job("read", [prompt], len(prompt), roof.generation(config, 1, len(prompt), 1), 1)


def scoring(config: Config, rows: TokenRows) -> Job:
    """Counts the tokens scored: all but the first of each row."""
    fed = [len(row) - 1 for row in rows]
    return Job("score", rows, sum(fed), [roof.forward(config, fed, every_row=True)])


def standard(config: Config, ids: list[int], sentences: TokenRows) -> dict[str, Job]:
    # The text decides how drafts and the shortlist fare, so each round decodes another.
    prompts = [ids[at : at + 16] for at in range(0, LONGEST_ROW, 64)]
    decode = replace(generating(config, prompts[:1], 128), prompts=prompts)
    prompt = reading(config, ids[:512])
    return {
        "decode": decode,
        "undrafted": replace(decode, environment={"GPTKERN_DRAFT": "0"}),
        "batch": generating(config, prompts, 32),
        "prompt": prompt,
        "kv-free": replace(prompt, kind="generate", options={"use_cache": False}),
        "score": scoring(config, [ids[:LONGEST_ROW]]),
        "sentences": scoring(config, sentences),
    }


def timed_as(name: str, entry: str) -> str:
    """The job whose time gives an entry's figure: decoding has one, unless the entry drafts."""
    return "decode" if name == "undrafted" and not drafts(entry) else name


def heats(
    names: Sequence[str], entries: Sequence[str], contestant: Callable[[str, str], Contestant]
) -> list[dict[tuple[str, str], Contestant]]:
    """A heat for each job, of contestant(job, entry) for every entry."""
    timed = {(timed_as(name, entry), entry) for name in names for entry in entries}
    return [
        {(name, entry): contestant(name, entry) for entry in entries if (name, entry) in timed}
        for name in NAMES
    ]


def _results(runtime: Runtime, job: Job) -> Results:
    if job.kind == "score":
        return runtime.score(job.rows)
    if job.kind == "read":
        return [[runtime.read(row)] for row in job.rows]
    return runtime.generate(job.rows, job.new_tokens, **job.options)


def run(runtime: Runtime, job: Job) -> tuple[float, Results]:
    """Tokens a second in one run, and what it gave."""
    with mock.patch.dict(os.environ, job.environment):
        start = time.perf_counter()
        results = _results(runtime, job)
        seconds = time.perf_counter() - start
    if list(map(len, results)) != [job.new_tokens or len(row) - 1 for row in job.rows]:
        raise RuntimeError(f"{type(runtime).__name__} returned the wrong number of tokens")
    return job.tokens / seconds, results


def rate(runtime: Runtime, job: Job) -> float:
    return run(runtime, job)[0]
