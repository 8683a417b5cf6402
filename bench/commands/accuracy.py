"""How far each type's answers are from the float64 oracle's."""

from pathlib import Path

import click

from bench import options, targets, texts
from bench.agreement import agreement, surprisal_errors
from bench.report import Report, progress
from bench.tables import Figure, Row
from gptkern import GPT2, reference

COMPARED_TOKENS = 1024


def _first_ids(model: GPT2, path: Path, count: int) -> list[int]:
    ids = list(model.tokenizer.encode(texts.read(path)))[:count]
    if len(ids) < 2:
        raise click.ClickException(f"{path} has fewer than two tokens")
    return ids


def _limits(source: str, dtype: str) -> tuple[float | None, float | None, float | None]:
    """The most KL, the least share of equal top tokens, and the most error in surprisal."""
    if source not in targets.ACCURACY_SLACK or dtype not in targets.ACCURACY:
        return None, None, None
    target = targets.ACCURACY[dtype]
    slack = 1 if dtype == "int16" else targets.ACCURACY_SLACK[source]
    return slack * target.kl, 1 - slack * target.changed_tokens, target.surprisal_error


def _against_oracle(source: str, models: dict[str, GPT2], files: tuple[Path, ...]) -> list[Row]:
    oracle, model = reference.GPT2.from_pretrained(source), next(iter(models.values()))
    rows = []
    for path in files:
        progress(f"Comparing logits: {path.name!r}")
        ids = _first_ids(model, path, min(COMPARED_TOKENS, model.config.context_length))
        exact = oracle(ids)
        for dtype in models:
            logits = models[dtype](ids)
            found, errors = agreement(exact, logits), surprisal_errors(exact, logits, ids)
            most_kl, least_same, most_error = _limits(source, dtype)
            rows.append(
                {
                    "Type": dtype,
                    "Text": path.name,
                    "Tokens": Figure(len(ids)),
                    "Mean KL, nats": Figure(found.kl, "{:.2g}", at_most=most_kl),
                    "Same top token": Figure(found.same_top, "{:.1%}", least_same),
                    "Surprisal's error, bits": Figure(
                        float(errors.mean()), "{:.2g}", at_most=most_error
                    ),
                    "Largest": Figure(float(errors.max()), "{:.2g}"),
                }
            )
    return sorted(rows, key=lambda row: list(models).index(row["Type"]))


def _perplexities(source: str, models: dict[str, GPT2], path: Path, count: int) -> list[Row]:
    """Windows do not overlap and there is no start token, as in published perplexities."""
    ids, found = _first_ids(models["float32"], path, count), {}
    for dtype, model in models.items():
        progress(f"Scoring {len(ids):,} tokens: {dtype}")
        found[dtype] = model.score_ids([ids], stride=model.config.context_length)[0].perplexity
    rows = []
    for dtype, perplexity in found.items():
        row: Row = {"Type": dtype, "Text": path.name, "Tokens": Figure(len(ids))}
        row["Perplexity"] = Figure(perplexity, "{:.3f}")
        if dtype != "float32":
            judged = targets.ACCURACY_SLACK.get(source) == 1
            most = targets.ACCURACY[dtype].perplexity_change if judged else None
            change = abs(perplexity / found["float32"] - 1)
            row["Distance from float32"] = Figure(change, "{:.3%}", at_most=most)
        rows.append(row)
    return rows


@options.subcommand(
    click.argument("files", nargs=-1, type=options.FILE),
    click.option("--perplexity", type=options.FILE, help="Also compare this file's perplexity."),
    click.option("--perplexity-tokens", type=click.IntRange(2), default=50_000),
    options.dtypes,
    options.threads,
    options.model,
)
def accuracy(
    report: Report,
    files: tuple[Path, ...],
    perplexity: Path | None,
    perplexity_tokens: int,
    dtypes: list[str],
    threads: int,
    model: str,
) -> None:
    """Compare each type with the oracle over the first 1,024 tokens of each of FILES."""
    if not files and not perplexity:
        raise click.UsageError("name a file, or --perplexity FILE")
    needed = dict.fromkeys(["float32", *dtypes] if perplexity else dtypes)
    models = {name: GPT2.from_pretrained(model, dtype=name, threads=threads) for name in needed}
    if files:
        rows = _against_oracle(model, {dtype: models[dtype] for dtype in dtypes}, files)
        report.table("Against the oracle", rows)
    if perplexity:
        report.table("Perplexity", _perplexities(model, models, perplexity, perplexity_tokens))
