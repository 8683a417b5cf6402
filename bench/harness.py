"""What the subcommands that time a model share: their choices, texts, probe and workers."""

import functools
import tempfile
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import click

from bench import jobs, options, runtimes, texts
from bench.jobs import Job
from bench.probe import Probe
from bench.report import Report
from bench.runtimes import PEERS
from bench.timing import Contestant, Samples, take_turns
from bench.worker import Worker
from gptkern import Config, load_tokenizer, load_weights


@dataclass
class Harness:
    report: Report
    cleanup: ExitStack
    threads: int
    rounds: int = 1
    model: str = ""
    dtypes: Sequence[str] = ()
    peers: Sequence[str] = ()
    text: Path | None = None
    sentences: Path | None = None
    peer_models: Path | None = None
    _workers: dict[tuple[str, int], Worker] = field(default_factory=dict)

    @cached_property
    def scratch(self) -> Path:
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))

    @cached_property
    def probe(self) -> Probe:
        return self.cleanup.enter_context(closing(Probe(self.scratch)))

    @cached_property
    def config(self) -> Config:
        return load_weights(self.model)[0]

    @cached_property
    def ids(self) -> list[int]:
        ids = load_tokenizer(self.model).encode(texts.prose(self.text))
        for name, size in (("text", len(ids)), ("model's context", self.config.context_length)):
            if size < jobs.LONGEST_ROW:
                raise click.ClickException(
                    f"the {name} has {size:,} tokens; the jobs need {jobs.LONGEST_ROW:,}"
                )
        return ids

    @cached_property
    def jobs(self) -> dict[str, Job]:
        tokenizer = load_tokenizer(self.model)
        rows = [[tokenizer.eot_id, *tokenizer.encode(s)] for s in texts.sentences(self.sentences)]
        if max(map(len, rows)) > jobs.LONGEST_ROW:
            raise click.ClickException(f"a sentence is longer than {jobs.LONGEST_ROW:,} tokens")
        return jobs.standard(self.config, self.ids, rows)

    def worker(self, entry: str, threads: int | None = None) -> Worker:
        """The process that holds a runtime such as "gptkern:int8", loaded on first use."""
        threads = threads or self.threads
        if (entry, threads) not in self._workers:
            arguments = entry, self.model, self.peer_models, threads
            self._workers[entry, threads] = self.cleanup.enter_context(
                Worker(threads, runtimes.load, *arguments, environment=runtimes.environment(entry))
            )
        return self._workers[entry, threads]

    def take_turns(
        self, *heats: Mapping[Hashable, Contestant], probe: Sequence[int] = (), **limits: Any
    ) -> Samples:
        """With the probe after each round, at these numbers of threads."""

        def measure() -> None:
            for threads in probe:
                self.probe.measure(threads)

        return take_turns(*heats, rounds=self.rounds, after_round=measure, **limits)

    def roof_rate(self, job: Job, dtype: str) -> float:
        return job.tokens / self.probe.limits(self.threads).seconds(job.passes, dtype)

    def wants(self, peer: str) -> bool:
        """Whether a peer was asked for and is installed; says so if it is not installed."""
        if not any(chosen.split(":")[0] == peer for chosen in self.peers):
            return False
        modules = PEERS[peer].modules if peer in PEERS else [peer]
        if missing := runtimes.missing(modules):
            self.report.note(f"{peer} is left out: {' and '.join(missing)} must be installed.")
        else:
            self.report.uses(*(PEERS[peer].packages if peer in PEERS else modules))
        return not missing


def rate_of(worker: Worker, job: Job) -> Contestant:
    """A contestant that measures tokens a second."""
    return lambda number: worker.call(jobs.rate, job.in_round(number))


def subcommand(*flags: options.Decorator) -> options.Decorator:
    """Makes a subcommand of function(harness, **the choices that a harness does not hold)."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @options.subcommand(*flags, options.threads)
        @functools.wraps(function)
        def command(report: Report, **choices: Any) -> None:
            held = {f.name: choices.pop(f.name) for f in fields(Harness) if f.name in choices}
            with ExitStack() as cleanup:
                function(Harness(report, cleanup, **held), **choices)

        return command

    return decorate


# The flags of most subcommands.
USUAL = (options.dtypes, options.rounds(), options.model, options.text)
TRANSFORMERS = options.some_of("--peers", ["transformers"], "Peers", or_none=True)
