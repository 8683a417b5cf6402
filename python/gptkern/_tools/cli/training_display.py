"""What `gptkern train` shows on standard error: the plan, a bar, and each validation."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from textwrap import indent

from gptkern._base.memory import readable_size
from gptkern._base.printable import printable
from gptkern._tools.cli.output import counted, note, print_facts, status_bar
from gptkern._tools.inputs.table import listing
from gptkern._tools.train.datasets import Dataset
from gptkern._tools.train.job import Job
from gptkern._tools.train.log import Line
from gptkern._tools.train.loop import Watcher
from gptkern._tools.train.validation import memory_needed
from gptkern.trainer import Trainer

_SMOOTHING = 0.1  # how far each step moves the bar's loss and speed


class Display(Watcher):
    @contextmanager
    def watching(self, job: Job, trainer: Trainer) -> Iterator[None]:
        self._steps = job.record.plan.steps
        self._previous: Line | None = None
        self._means: list[float] = []
        self._losses: list[float] = []  # since the last validation
        with redirect_stdout(sys.stderr):
            print_facts(_plan(job, trainer))
        if trainer.steps:
            note(f"resuming after step {trainer.steps:,}")
        with status_bar(self._steps, trainer.steps) as self._show:
            yield

    def logged(self, line: Line) -> None:
        if "train_loss" in line:
            self._stepped(line)
        else:
            self._validated(line)
        self._previous = line

    def _stepped(self, line: Line) -> None:
        self._losses.append(line["train_loss"])
        if self._previous:
            latest = [
                line["train_loss"],
                *(line[n] - self._previous[n] for n in ("tokens", "seconds")),
            ]
            pairs = zip(self._means or latest, latest, strict=True)
            self._means = [mean + _SMOOTHING * (value - mean) for mean, value in pairs]
            loss, tokens, seconds = self._means
            self._show(line["step"], f"loss {loss:.3f}  {tokens / seconds:,.0f} tokens/s")

    def _validated(self, line: Line) -> None:
        facts = (
            [f"training loss {sum(self._losses) / len(self._losses):.3f}"] if self._losses else []
        )
        if "valid_loss" in line:
            facts.append(f"validation loss {line['valid_loss']:.3f}")
        if "valid_accuracy" in line:
            facts.append(f"accuracy {line['valid_accuracy']:.1%}")
        self._losses = []
        when = f"step {line['step']:,} of {self._steps:,}, {line['seconds']:,.0f} s"
        note(f"{when}: {', '.join(facts)}" if facts else when)
        if "sample" in line:
            sample = printable(line["sample"], keep="\n\t")
            print(indent(sample, "  | ", lambda _: True), file=sys.stderr)


def _plan(job: Job, trainer: Trainer) -> dict[str, str]:
    plan, config, options = job.record.plan, trainer.config, job.options
    noun = "window" if options.kind == "text" else "example"

    def size(dataset: Dataset) -> str:
        return f"{counted(len(dataset), noun)}, {counted(dataset.n_tokens, 'token')}"

    sampled = f"{plan.valid_rows:,} of " if plan.valid_rows < len(job.valid) else ""
    validation = f"{sampled}{size(job.valid)}; every {counted(plan.validate_every, 'step')}"
    shape = f"{counted(config.n_layers, 'layer')}, width {config.emb_dim:,}"
    epochs = plan.steps * plan.batch / len(job.train)
    return {
        "model": f"{'new' if options.new else job.source}: {shape}, {config.vocab_size:,} tokens",
        **({"classes": listing(job.labels)} if job.labels else {}),
        "training": f"{size(job.train)}; context {plan.context:,}",
        "validation": validation if len(job.valid) else "none",
        "steps": f"{plan.steps:,}, each of {counted(plan.batch, noun)}: {epochs:.3g} epochs",
        "learning rate": f"{plan.lr:.3g} at step {plan.warmup:,}, falling to {plan.final_lr:.3g}",
        "trainable": f"{trainer.num_trainable:,} weights; the model has {config.num_parameters:,}",
        "memory": f"about {readable_size(memory_needed(trainer))}",
    }
