"""python -m bench.training: a training step against its roof and PyTorch's best setting."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import click

from bench import options, targets
from bench.probe import Probe
from bench.report import RATIO, SHARE, Figure, Report, Row, progress
from bench.roof import Limits
from bench.training.contestants import SETTINGS, Contestant
from bench.training.jobs import JOBS
from gptkern import Config, Trainer, load_weights


def contest(
    enter: Callable[[str], Contestant],
    settings: Sequence[str],
    rounds: int,
    measure_roof: Callable[[], None],
) -> list[Contestant]:
    """gptkern comes first. Of PyTorch's settings only the fastest stays loaded, to take turns."""
    with ExitStack() as stack:
        everyone: list[Contestant] = []
        finalists: list[Contestant] = []
        for name in ("gptkern", *settings):
            progress(f"  {name}")
            everyone.append(stack.enter_context(closing(enter(name))))
            ranked = sorted(everyone[1:], key=lambda peer: peer.seconds)
            finalists = [everyone[0], *ranked[:1]]
            for slower in ranked[1:]:
                slower.close()
        for _ in range(rounds):
            for contestant in finalists:
                contestant.take_turn()
            measure_roof()
    return everyone


def detail(contestant: Contestant, tokens: int) -> Row:
    return {
        "Runs as": contestant.name,
        "Tokens/s": Figure(tokens / contestant.seconds),
        "In its slowest turn": Figure(tokens / max(contestant.turns)),
        "Peak MB": Figure(contestant.peak_bytes / 1e6),
        "First loss": Figure(contestant.first_loss, "{:.4f}"),
    }


def summary(
    name: str, dtype: str, config: Config, everyone: Sequence[Contestant], limits: Limits
) -> Row:
    job, (ours, *peers) = JOBS[name], everyone
    roof, target = job.roof_seconds(config, limits, dtype), targets.TRAINING[name]
    share, lead = target.speed.get(dtype, (None, None)) if dtype in limits.peaks else (None, None)
    row: Row = {
        "Job": name,
        "Type": dtype,
        "Tokens/s": Figure(job.tokens / ours.seconds),
        "Roof": Figure(job.tokens / roof),
        "Share of roof": Figure(roof / ours.seconds, SHARE, at_least=share),
        "Peak MB": Figure(ours.peak_bytes / 1e6, at_most=target.megabytes),
    }
    if peers:
        best = min(peers, key=lambda peer: peer.seconds)
        row |= {
            "PyTorch's best": best.name,
            "Its tokens/s": Figure(job.tokens / best.seconds),
            "Its share": Figure(roof / best.seconds, SHARE),
            "Lead": Figure(best.seconds / ours.seconds, RATIO, at_least=lead),
            "PyTorch's least MB": Figure(min(peer.peak_bytes for peer in peers) / 1e6),
        }
    return row


def usual_settings(name: str) -> list[str]:
    """Compiling GPT-2 whole takes minutes, and only a small model feels the calls it saves."""
    return ["eager", "eager-kept", "compiled" if JOBS[name].new_model else "compiled-blocks"]


@click.command()
@click.argument("jobs", nargs=-1, type=click.Choice(list(JOBS)))
@click.option(
    "--dtype",
    "dtypes",
    multiple=True,
    type=click.Choice(["float32", "bfloat16"]),
    help="May be repeated.  [default: those that the processor has instructions for]",
)
@click.option(
    "--pytorch",
    "settings",
    multiple=True,
    type=click.Choice([*SETTINGS, "none"]),
    help="A setting to try; may be repeated.  [default: both eager ones, and one compiled]",
)
@click.option("--rounds", type=click.IntRange(1), default=2, show_default=True)
@options.threads
@options.model
@options.json_path
def main(
    jobs: Sequence[str],
    dtypes: Sequence[str],
    settings: Sequence[str],
    rounds: int,
    threads: int,
    model: str,
    json_path: Path | None,
) -> None:
    """Measure training's speed and memory, on Linux. With no job named, run them all."""
    if "none" not in settings and not all(map(find_spec, ("torch", "transformers", "peft"))):
        raise click.UsageError("install torch, transformers and peft, or pass --pytorch none")
    report = Report(json_path, options.setup(model=model, threads=threads, rounds=rounds))
    results = []
    with (
        options.one_line_errors(),
        tempfile.TemporaryDirectory() as folder,
        closing(Probe(Path(folder))) as probe,
    ):
        native = [
            dtype for dtype in ("float32", "bfloat16") if dtype in probe.limits(threads).peaks
        ]
        for name in dict.fromkeys(jobs or JOBS):
            job = JOBS[name]
            # A new model is saved, so that both sides start from the same weights.
            source = (
                str(Trainer(job.new_model).save(Path(folder, name))) if job.new_model else model
            )
            config = load_weights(source)[0]
            tried = [] if "none" in settings else settings or usual_settings(name)
            for dtype in dtypes or [
                each for each in native if each in targets.TRAINING[name].speed
            ]:
                progress(f"Measuring: {name} in {dtype}")
                enter = partial(Contestant, job=job, source=source, dtype=dtype, threads=threads)
                everyone = contest(enter, tried, rounds, partial(probe.measure, threads))
                report.table(f"{name} in {dtype}", [detail(each, job.tokens) for each in everyone])
                report.add_samples({f"{name}:{dtype}": {one.name: one.turns for one in everyone}})
                results.append((name, dtype, config, everyone))
        limits = probe.limits(threads)
    peaks = "".join(f"; {dtype}: {limits.peaks[dtype] / 1e9:.0f} GFLOP/s" for dtype in native)
    report.note(f"Bandwidth: {limits.bandwidth / 1e9:.1f} GB/s{peaks}")
    report.table("Training", [summary(*result, limits) for result in results])
    report.finish()


if __name__ == "__main__":
    main(prog_name="python -m bench.training")
