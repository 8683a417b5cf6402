"""What `gptkern train` shows on standard error: the plan, a bar, and each validation."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from textwrap import indent

from gptkern import Trainer
from gptkern._base.memory import readable_size
from gptkern._base.printable import printable
from gptkern._tools.cli.output import counted, print_facts, print_note, progress
from gptkern._tools.inputs.table import listing
from gptkern._tools.train.datasets import Dataset
from gptkern._tools.train.log import Line
from gptkern._tools.train.loop import Watcher
from gptkern._tools.train.options import task_of
from gptkern._tools.train.preparation import Run
from gptkern._tools.train.validation import memory_needed

_SMOOTHING = 0.1  # how far each step moves the bar's loss and speed


class Display(Watcher):
    shows_samples = True
    sample_spacing = 30

    @contextmanager
    def watching(self, run: Run, trainer: Trainer) -> Iterator[None]:
        self._steps = run.record.plan.steps
        self._previous: Line | None = None
        self._means: list[float] = []
        self._losses: list[float] = []  # since the last validation
        with redirect_stdout(sys.stderr):
            print_facts(_plan(run, trainer))
        if trainer.steps:
            print_note(f"resuming after step {trainer.steps:,}")
        with progress("", self._steps, trainer.steps) as self._advance:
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
            step, speed = line["step"], f"{tokens / seconds:,.0f} tokens/s"
            self._advance(
                completed=step, description=f"{step}/{self._steps}  loss {loss:.3f}  {speed}"
            )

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
        print_note(f"{when}: {', '.join(facts)}" if facts else when)
        if "sample" in line:
            sample = printable(line["sample"], keep="\n\t")
            print(indent(sample, "  | ", lambda _: True), file=sys.stderr)


def _plan(run: Run, trainer: Trainer) -> dict[str, str]:
    plan, config, options = run.record.plan, trainer.config, run.options
    noun = "window" if task_of(options) == "text" else "example"

    def size(dataset: Dataset) -> str:
        return f"{counted(len(dataset), noun)}, {counted(dataset.n_tokens, 'token')}"

    sampled = f"{plan.valid_rows:,} of " if plan.valid_rows < len(run.data.valid) else ""
    validation = f"{sampled}{size(run.data.valid)}; every {counted(plan.validate_every, 'step')}"
    shape = f"{counted(config.n_layers, 'layer')}, width {config.emb_dim:,}"
    name = "new" if options["new"] else run.source
    epochs = plan.steps * plan.batch / len(run.data.train)
    steps = f"{'at most ' * plan.ends_early}{plan.steps:,}"
    return {
        "model": f"{name}: {shape}, {config.vocab_size:,} tokens",
        **({"classes": listing(run.record.labels)} if run.record.labels else {}),
        "training": f"{size(run.data.train)}; context {plan.context:,}",
        "validation": validation if len(run.data.valid) else "none",
        "steps": f"{steps}, each of {counted(plan.batch, noun)}: {epochs:.3g} epochs",
        "learning rate": f"{plan.lr:.3g} at step {plan.warmup:,}, falling to {plan.final_lr:.3g}",
        "type": trainer.dtype,
        "trainable": f"{trainer.num_trainable:,} weights; the model has {config.num_parameters:,}",
        "memory": f"about {readable_size(memory_needed(trainer, shows_samples=True))}",
    }
