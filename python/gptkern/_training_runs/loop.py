"""The one loop of every kind of run: step, validate, save."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

from gptkern._base.notes import note
from gptkern._base.termination import deferring_termination
from gptkern._training import state
from gptkern._training_runs import record
from gptkern._training_runs.datasets import batch_of
from gptkern._training_runs.job import Job
from gptkern._training_runs.log import Line, Log
from gptkern._training_runs.record import Progress, TrainingResult
from gptkern._training_runs.validation import sample, validate
from gptkern.trainer import Trainer

_LAST_LOSSES = 20
_LEAST_RISE = 0.001  # that a note's three decimals can show


class Watcher:
    """Hears how a run goes. This one only passes on each line of the log."""

    def __init__(self, callback: Callable[[Line], object] | None = None) -> None:
        self._callback = callback

    def watching(self, job: Job, trainer: Trainer) -> AbstractContextManager[object]:
        """Lasts as long as the steps do, and ends before a signal ends the process."""
        return nullcontext()

    def logged(self, line: Line) -> None:
        if self._callback:
            self._callback(line)


class Loop:
    """Call it only while holding the folder's lock."""

    def __init__(
        self, folder: Path, job: Job, trainer: Trainer, progress: Progress, watcher: Watcher
    ) -> None:
        self._folder, self._job, self._trainer = folder, job, trainer
        self._record, self._plan = job.record, job.record.plan
        self._progress, self._watcher = progress, watcher
        self._log = Log(folder, progress.log_bytes)
        self._saved_at = time.perf_counter()
        self._began = self._saved_at - progress.seconds

    def run(self, save_every: float) -> TrainingResult:
        """A signal waits for the step in hand, so that what is saved is between two steps."""
        with deferring_termination() as stopping, self._watcher.watching(self._job, self._trainer):
            try:
                while not stopping():
                    if self._validation_is_due():
                        self._validate(stopping)
                    elif self._trainer.steps == self._plan.steps:
                        return self._finish()
                    else:
                        self._step()
                        if time.perf_counter() - self._saved_at >= save_every:
                            self._save()
            except MemoryError:
                raise  # a save would fail too, and the last one is whole
            except Exception:
                if self._log.is_whole:  # or else a resumed run would never write the lost line
                    with suppress(OSError, FloatingPointError):
                        self._save()
                raise
            self._save()
            note(f"stopped after step {self._trainer.steps:,}; run the same again to go on")
        raise AssertionError("the signal ends the run")

    def _step(self) -> None:
        step, progress = self._trainer.steps + 1, self._progress
        batch = batch_of(self._job.train, step - 1, self._plan.batch, self._job.options.seed)
        inputs, targets = zip(*batch, strict=True)
        lr = self._plan.rate(step)
        made = self._trainer.step(inputs, targets, lr=lr)
        progress.tokens += sum(map(len, inputs))
        progress.last_losses = [*progress.last_losses, made.loss][-_LAST_LOSSES:]
        self._report(train_loss=made.loss, grad_norm=made.grad_norm, lr=lr)

    def _validation_is_due(self) -> bool:
        step = self._trainer.steps
        if step == self._progress.validated_step:
            return False
        if step == 0:  # new weights would only show chance
            return not self._job.has_new_weights
        return step == self._plan.steps or step % self._plan.validate_every == 0

    def _validate(self, stopping: Callable[[], bool]) -> None:
        if not (found := validate(self._trainer, self._job, stopping)):
            return
        best, text = self._record.best, sample(self._trainer, self._job)
        if found.step == 0:
            self._progress.first_valid_loss = found.loss
        elif best is None or found.loss < best.loss:
            self._trainer._save(self._folder, overwrite=True, state=False)
            self._record.best = found
            record.save(self._folder, self._record)
        self._progress.validated_step, self._progress.last_valid_loss = found.step, found.loss
        self._report(valid_loss=found.loss, valid_accuracy=found.accuracy, sample=text)

    def _report(self, **facts: float | str | None) -> None:
        self._progress.seconds = round(time.perf_counter() - self._began, 6)
        line = {
            "step": self._trainer.steps,
            **{name: value for name, value in facts.items() if value is not None},
            "tokens": self._progress.tokens,
            "seconds": self._progress.seconds,
        }
        self._log.add(line)
        self._progress.log_bytes = self._log.n_bytes
        self._watcher.logged(line)

    def _save(self) -> None:
        """Until there are best weights, the latest stand in, so that the folder opens."""
        if self._trainer.steps:
            model, extra = self._record.best is None, asdict(self._progress)
            self._trainer._save(self._folder, overwrite=True, model=model, extra=extra)
        self._saved_at = time.perf_counter()

    def _finish(self) -> TrainingResult:
        best, progress = self._record.best, self._progress
        assert best is not None and progress.last_valid_loss is not None
        result = self._record.result = TrainingResult(
            self._plan.steps, fmean(progress.last_losses), best.loss, best.accuracy, best.step
        )
        record.save(self._folder, self._record)
        state.remove_state(self._folder)
        if progress.last_valid_loss > best.loss + _LEAST_RISE:
            note(
                f"the validation loss rose from {best.loss:.3f} after step {best.step:,} to "
                f"{progress.last_valid_loss:.3f}, so the weights of step {best.step:,} were kept; "
                "a model that learns its data by heart needs more data or fewer steps"
            )
        first = progress.first_valid_loss
        if first is not None and best.loss > first + _LEAST_RISE:
            note(
                f"the validation loss rose in training, from {first:.3f} to {best.loss:.3f} at "
                f"best, so the model in {self._folder} is worse on this data than the one that it "
                "began as; try more data, fewer steps or a lower --lr"
            )
        return result
