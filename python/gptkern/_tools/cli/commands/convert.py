"""gptkern convert"""

from typing import Any

import click

import gptkern
from gptkern._base.printable import printable
from gptkern._checkpoints.options import Loading
from gptkern._tools.cli.flags import flags
from gptkern._tools.cli.output import write


@click.command("convert")
@click.argument("source")
@click.argument("folder")
@flags(Loading)
@click.option("--overwrite", is_flag=True, help="Replace a model that is already in FOLDER.")
def command(source: str, folder: str, **options: Any) -> None:
    """Write any checkpoint as a Hugging Face folder.

    SOURCE is a hub name, a folder or a file of weights. A LoRA adapter is merged into its base
    model.

    \b
    Example:
      gptkern convert model.pth my-model --n-heads 6
    """
    written = gptkern.convert(source, folder, **options)
    write(f"Wrote {printable(str(written))}\n")
