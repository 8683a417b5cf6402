"""gptkern convert"""

from typing import Any

import click

import gptkern
from gptkern._base.printable import printable
from gptkern._cli.options import n_heads_option, revision_option, tokenizer_option
from gptkern._cli.output import write


@click.command()
@click.argument("source")
@click.argument("folder")
@n_heads_option
@tokenizer_option
@revision_option
@click.option("--overwrite", is_flag=True, help="Replace a model that is already in FOLDER.")
def convert(source: str, folder: str, **options: Any) -> None:
    """Write the checkpoint SOURCE as a Hugging Face folder."""
    written = gptkern.convert(source, folder, **options)
    write(f"Wrote {printable(str(written))}\n")
