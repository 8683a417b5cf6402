"""What one run of a speed benchmark shares: its choices, texts, probe and loaded runtimes."""

import tempfile
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import TypeVar

import click

from bench import jobs, runtimes, texts
from bench.jobs import Job
from bench.probe import Probe
from bench.report import Report
from bench.runtimes.gptkern import Gptkern
from bench.worker import Worker
from gptkern import Config

Key = TypeVar("Key", bound=Hashable)


def _prepare(
    runtime: Gptkern, prose: str, sentences: list[str]
) -> tuple[Config, list[int], runtimes.Rows]:
    tokenizer = runtime.model.tokenizer
    rows = [[tokenizer.eot_id, *tokenizer.encode(sentence)] for sentence in sentences]
    return runtime.model.config, list(tokenizer.encode(prose)), rows


@dataclass
class Session:
    report: Report
    dtypes: list[str]
    job_names: list[str]
    peers: list[str]
    model: str
    threads: int
    rounds: int
    text: Path | None
    sentences: Path | None
    peer_models: Path | None = None
    kernel_filter: str = ""
    _workers: dict[tuple[str, int], Worker] = field(default_factory=dict)
    _scratch: tempfile.TemporaryDirectory[str] = field(default_factory=tempfile.TemporaryDirectory)

    def __post_init__(self) -> None:
        if not self.dtypes:
            raise click.BadParameter("name at least one type", param_hint="--dtypes")

    @property
    def scratch(self) -> Path:
        return Path(self._scratch.name)

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.scratch)

    @cached_property
    def _inputs(self) -> tuple[Config, list[int], runtimes.Rows]:
        read = texts.prose(self.text), texts.sentences(self.sentences)
        config, ids, sentences = self.worker(f"gptkern:{self.dtypes[0]}").call(_prepare, *read)
        for name, size in (("text", len(ids)), ("model's context", config.context_length)):
            if size < jobs.LONGEST_ROW:
                raise click.ClickException(
                    f"the {name} has {size:,} tokens; the jobs need {jobs.LONGEST_ROW:,}"
                )
        if max(map(len, sentences)) > jobs.LONGEST_ROW:
            raise click.ClickException(f"a sentence is longer than {jobs.LONGEST_ROW:,} tokens")
        return config, ids, sentences

    @property
    def config(self) -> Config:
        return self._inputs[0]

    @property
    def ids(self) -> list[int]:
        return self._inputs[1]

    @cached_property
    def jobs(self) -> dict[str, Job]:
        return jobs.standard(*self._inputs)

    def worker(self, entry: str, threads: int | None = None) -> Worker:
        """The process that holds a runtime such as "gptkern:int8", loaded on first use."""
        threads = threads or self.threads
        if (entry, threads) not in self._workers:
            arguments = entry, self.model, self.peer_models, threads
            self._workers[entry, threads] = Worker(
                threads, runtimes.load, *arguments, environment=runtimes.environment(entry)
            )
        return self._workers[entry, threads]

    def rates(
        self, runs: Mapping[Key, tuple[Worker, Job]], *, probe: tuple[int, ...] = ()
    ) -> dict[Key, list[float]]:
        """Tokens a second in each round after a warm-up, with the probe at these thread counts.

        The runs take turns, in an order that each round reverses.
        """
        found: dict[Key, list[float]] = {key: [] for key in runs}
        for turn in range(1 + self.rounds):
            for key, (worker, job) in list(runs.items())[:: -1 if turn % 2 else 1]:
                found[key].append(worker.call(jobs.rate, job.in_round(turn)))
            for threads in probe if turn else ():
                self.probe.measure(threads)
        return {key: rates[1:] for key, rates in found.items()}

    def median_rates(
        self, runs: Mapping[Key, tuple[Worker, Job]], *, probe: tuple[int, ...] = ()
    ) -> dict[Key, float]:
        return {key: median(rates) for key, rates in self.rates(runs, probe=probe).items()}

    def roof_rate(self, job: Job, dtype: str) -> float:
        return job.tokens / self.probe.limits(self.threads).seconds(job.steps, dtype)

    def wants(self, peer: str, *modules: str) -> bool:
        """Whether a peer was asked for and is installed; says so if it is not installed."""
        missing = runtimes.missing(modules) if peer in self.peers else None
        if missing:
            self.report.note(f"{peer} is left out: {' and '.join(missing)} must be installed.")
        return missing == []

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers.values():
            worker.close()
        if "probe" in vars(self):
            self.probe.close()
        self._scratch.cleanup()
