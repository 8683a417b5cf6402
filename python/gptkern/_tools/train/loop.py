"""The one loop of every kind of run: step, validate, save."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

from gptkern import Trainer
from gptkern._base.notes import note
from gptkern._base.termination import deferring_termination
from gptkern._tools.train import folders, record
from gptkern._tools.train.datasets import batch_of
from gptkern._tools.train.log import Line, Log
from gptkern._tools.train.options import may_keep_both
from gptkern._tools.train.preparation import Run
from gptkern._tools.train.record import LoopState, TrainingResult, Validation
from gptkern._tools.train.validation import has_turned, sample, validate

_LAST_LOSSES = 20
LEAST_RISE = 0.001  # that a note's three decimals can show


class Watcher:
    """Hears how a run goes. This one only passes on each line of the log."""

    sample_spacing = 0  # between two samples, the run goes on for so many times as long as one took

    def __init__(self, callback: Callable[[Line], object] | None = None) -> None:
        self._callback = callback

    @property
    def shows_samples(self) -> bool:
        return self._callback is not None

    def watching(self, run: Run, trainer: Trainer) -> AbstractContextManager[object]:
        """Lasts as long as the steps do, and ends before a signal ends the process."""
        return nullcontext()

    def logged(self, line: Line) -> None:
        if self._callback:
            self._callback(line)


class Loop:
    """Call it only while holding the folder's lock."""

    def __init__(
        self, folder: Path, run: Run, trainer: Trainer, state: LoopState, watcher: Watcher
    ) -> None:
        self._folder, self._run, self._trainer = folder, run, trainer
        self._record, self._plan = run.record, run.record.plan
        self._state, self._watcher = state, watcher
        self._log = Log(folder, self._is_behind)
        self._keeps_last = run.options["keep_weights"] == "last"
        self._saved_at = time.perf_counter()
        self._began, self._next_sample_at = self._saved_at - state.seconds, self._saved_at

    def run_to_end(self) -> TrainingResult:
        """A signal waits for the step in hand, so that what is saved is between two steps."""
        with deferring_termination() as stopping, self._watcher.watching(self._run, self._trainer):
            try:
                while not stopping():
                    if self._validation_is_due():
                        self._validate(stopping)
                    elif self._is_over():
                        return self._finish()
                    else:
                        self._step()
                        if time.perf_counter() - self._saved_at >= self._run.options["save_every"]:
                            self._save()
            except MemoryError:
                raise  # a save would fail too, and the last one is whole
            except Exception:
                if self._log.is_whole:  # or else a resumed run would never write the lost line
                    with suppress(OSError, FloatingPointError):
                        self._save()
                raise
            self._save()
            again = "run the same again" + ", without --overwrite," * self._run.options["overwrite"]
            note(f"stopped after step {self._trainer.steps:,}; {again} to go on")
        raise AssertionError("the signal ends the run")

    def _is_behind(self, line: Line) -> bool:
        """Whether the run will not write this line again."""
        step = self._trainer.steps
        if line["step"] == step and "train_loss" not in line:
            return step == self._state.validated_step
        return bool(line["step"] <= step)

    def _step(self) -> None:
        step, state = self._trainer.steps + 1, self._state
        key = f"{self._run.options['seed']} {self._plan.order}".strip()
        batch = batch_of(self._run.data.train, step - 1, self._plan.batch, key)
        inputs, targets = zip(*batch, strict=True)
        lr = self._plan.rate(step)
        made = self._trainer.step(inputs, targets, lr=lr)
        state.tokens += sum(map(len, inputs))
        state.last_losses = [*state.last_losses, made.loss][-_LAST_LOSSES:]
        self._report(train_loss=made.loss, grad_norm=made.grad_norm, lr=lr)

    def _validation_is_due(self) -> bool:
        step = self._trainer.steps
        if step == self._state.validated_step:
            return False
        if step == 0:  # new weights would only show chance
            return not self._run.has_new_weights
        return step == self._plan.steps or step % self._plan.validate_every == 0

    def _is_over(self) -> bool:
        """A model can begin to learn its data by heart only once rows come again."""
        step, plan, losses = self._trainer.steps, self._plan, self._state.valid_losses
        repeats = step * plan.batch > len(self._run.data.train)
        may_end = plan.ends_early and repeats and str(step) in losses
        return step == plan.steps or (may_end and has_turned([*losses.values()]))

    def _validate(self, stopping: Callable[[], bool]) -> None:
        """Without data to validate on, there is still a sample to show."""
        facts: Line = {}
        if len(self._run.data.valid):
            if not (found := validate(self._trainer, self._run, stopping)):
                return
            self._keep(found)
            facts = {"valid_loss": found.loss, "valid_accuracy": found.accuracy}
        text = self._sample() if self._watcher.shows_samples else None
        self._state.validated_step = self._trainer.steps
        self._report(**facts, sample=text)

    def _sample(self) -> str | None:
        if (start := time.perf_counter()) < self._next_sample_at and not self._is_over():
            return None
        text, end = sample(self._trainer, self._run), time.perf_counter()
        self._next_sample_at = end + self._watcher.sample_spacing * (end - start)
        return text

    def _keep(self, found: Validation) -> None:
        best, self._state.last_valid_loss = self._record.best, found.loss
        if found.step == 0:
            self._record.start_loss = found.loss
        else:
            self._state.valid_losses[str(found.step)] = found.loss
            if self._keeps_last or best is None or found.loss < best.loss:
                self._trainer.save(self._folder, overwrite=True, state=False)
                self._record.best = found
        record.save(self._folder, self._record)

    def _report(self, **facts: float | str | None) -> None:
        self._state.seconds = round(time.perf_counter() - self._began, 6)
        line = {
            "step": self._trainer.steps,
            **{name: value for name, value in facts.items() if value is not None},
            "tokens": self._state.tokens,
            "seconds": self._state.seconds,
        }
        self._log.add(line)
        self._watcher.logged(line)

    def _save(self) -> None:
        """Until there are best weights, the latest stand in, so that the folder opens."""
        if self._trainer.steps:
            model, extra = self._keeps_last or not self._record.best, asdict(self._state)
            self._trainer.save(self._folder, overwrite=True, model=model, extra=extra)
        self._saved_at = time.perf_counter()

    def _finish(self) -> TrainingResult:
        best, steps, last = self._record.best, self._trainer.steps, self._folder / folders.LAST
        if best is None:
            self._trainer.save(self._folder, overwrite=True, state=False)
        elif best.step < steps and may_keep_both(self._run.options):
            self._record.has_last = True
            record.save(self._folder, self._record)
            self._trainer.save(last, overwrite=True, state=False)
        result = self._record.result = TrainingResult(
            steps,
            fmean(self._state.last_losses),
            best.loss if best else None,
            best.accuracy if best else None,
            best.step if best else steps,
            self._record.start_loss,
        )
        record.save(self._folder, self._record)
        folders.remove_state(self._folder)
        loss = self._state.last_valid_loss
        if best and self._record.has_last:
            note(
                f"{self._folder} holds the weights of step {best.step:,}, whose validation loss "
                f"was the lowest; the last ones, with {loss:.3f}, are in {last}"
            )
        elif best and loss and loss > best.loss + LEAST_RISE:
            ended = f"the run ended early, after step {steps:,} of {self._plan.steps:,}, and "
            note(
                f"the validation loss rose from {best.loss:.3f} after step {best.step:,} to "
                f"{loss:.3f}, so {ended * (steps < self._plan.steps)}the weights of step "
                f"{best.step:,} were kept; a model that learns its data by heart needs more data "
                "or fewer steps"
            )
        return result
