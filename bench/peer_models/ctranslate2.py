"""CTranslate2's own converter; the type is chosen when the model is loaded."""

from pathlib import Path

from ctranslate2.converters import TransformersConverter

from bench.peer_models import Source


def write(source: Source, folder: Path) -> None:
    TransformersConverter(str(source.folder)).convert(str(folder), force=True)
