"""gptkern train"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from gptkern._base.files import check_destinations
from gptkern._tools.cli import slips
from gptkern._tools.cli.options import PATH, ModelSource, json_option, model_options, unescaped
from gptkern._tools.cli.output import print_facts, print_json
from gptkern._tools.cli.slips import with_wildcards
from gptkern._tools.cli.table_files import reading_options
from gptkern._tools.cli.training_display import Display
from gptkern._tools.inputs.reader import Reader
from gptkern._tools.train import log
from gptkern._tools.train.options import KEPT_WEIGHTS, Options, Start
from gptkern._tools.train.plan import NEW_SHAPE
from gptkern._tools.train.record import TrainingResult
from gptkern._tools.train.run import SAVE_EVERY, run

_Command = Callable[..., None]


def _count(
    name: str, meaning: str, usual: int = 0, metavar: str = "N"
) -> Callable[[_Command], _Command]:
    shown = str(usual) if usual else False
    return click.option(name, type=int, metavar=metavar, show_default=shown, help=meaning)


@click.command()
@click.argument("files", nargs=-1, required=True, callback=with_wildcards)
@click.option(
    "-o", "--output", type=PATH, metavar="FOLDER", required=True, help="Where the model goes."
)
@click.option("--new", is_flag=True, help="Start from random weights, not from --model.")
@_count("--layers", "The blocks of a new model.", NEW_SHAPE["layers"])
@_count("--heads", "Its attention heads.", NEW_SHAPE["heads"])
@_count("--width", "Its embedding's size.", NEW_SHAPE["width"])
@click.option("--characters", is_flag=True, help="Give a new model a token for each character.")
@_count("--context", "The most tokens in a row.")
@click.option("--column", metavar="NAME", help="A table's column of texts.")
@click.option("--label", metavar="NAME", help="Its column of classes, to train a classifier.")
@click.option("--prompt", metavar="TEMPLATE", help=r'Such as "Q: {question}\nA:".')
@click.option("--response", metavar="NAME", help="The column with what should follow the prompt.")
@click.option(
    "--valid",
    callback=with_wildcards,
    metavar="FILE",
    multiple=True,
    show_default="a tenth of FILES",
    help='Data to validate on, or "none" to train on everything. May be repeated.',
)
@slips.allow_special_option
@_count("--steps", "How many updates to make.")
@click.option("--epochs", type=float, metavar="N", help="Or how many passes over the data.")
@_count("--batch", "Rows in a step.")
@click.option("--lr", type=float, metavar="X", help="The highest learning rate.")
@_count("--lora", "Train only adapters of this rank, such as 8.", metavar="RANK")
@_count("--last-blocks", "Train only so many of the last blocks.")
@click.option("--full", is_flag=True, help="Train all of a classifier, not only its last blocks.")
@click.option("--dropout", default=0.0, metavar="X", help="The share of activations to drop.")
@click.option("--seed", default=0, metavar="N", help="Decides new weights, order and dropout.")
@click.option(
    "--keep-weights",
    type=click.Choice(KEPT_WEIGHTS),
    default="best",
    help="Those with the lowest validation loss, or those of the last step.",
)
@click.option(
    "--overwrite", is_flag=True, help="Delete the run or model in FOLDER, and start anew."
)
@click.option("--save-every", default=SAVE_EVERY, metavar="SECONDS", help="Time between saves.")
@click.option("--plot", type=PATH, metavar="IMAGE", help="Plot both losses at the end.")
@reading_options
@json_option
@model_options
def train(
    files: tuple[str, ...],
    output: Path,
    valid: tuple[str, ...],
    prompt: str | None,
    overwrite: bool,
    save_every: float,
    plot: Path | None,
    reader: Reader,
    as_json: bool,
    source: ModelSource,
    **flags: Any,
) -> None:
    """Train a model on your text or table.

    FILES are texts, tables or token files. What is not given has a default for the kind of job,
    which the plan shows. The same command again resumes a stopped run.

    \b
    Examples:
      gptkern train book.txt -o writer
      gptkern train book.txt -o small --new --characters
      gptkern train messages.csv --column text --label kind -o sorter
    """
    loading = dataclasses.asdict(source)
    model, dtype, device, threads = map(loading.pop, ("model", "dtype", "device", "threads"))
    if click.get_current_context().get_parameter_source("model") is ParameterSource.DEFAULT:
        model = None
    if device != "cpu":
        raise click.UsageError("training runs only on the CPU; leave out --device")
    start = Start(model, loading)
    try:
        options = Options.among(
            {**flags, "prompt": prompt and unescaped(prompt), "valid": valid, "dtype": dtype}
        )
        start.check(options)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if plot:
        from gptkern._tools.cli import plot_file

        plot_file.check_name(plot)
        if output.exists() or plot.parent.resolve() != output.resolve():  # which the run makes
            check_destinations(
                [plot, None if output.is_dir() else output], map(Path, files + valid)
            )

    result = run(
        [*files],
        [*valid],
        output,
        reader,
        options,
        start,
        threads,
        save_every,
        overwrite,
        Display(),
    )
    if plot:
        from gptkern._tools.train.plot import losses

        plot_file.save(losses(log.read(output)), plot)
    _print(result, as_json)


def _print(result: TrainingResult, as_json: bool) -> None:
    facts = {name: value for name, value in dataclasses.asdict(result).items() if value is not None}
    if as_json:
        print_json(facts)
    else:
        forms = {"steps": ",", "best_step": ",", "valid_accuracy": ".2%"}
        print_facts({name: format(value, forms.get(name, ".4f")) for name, value in facts.items()})
