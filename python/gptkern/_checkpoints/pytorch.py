"""PyTorch's pickles and tensors. Nothing else in the package imports PyTorch."""

import argparse
import pickle
import re
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gptkern._checkpoints.files import numpy_type, read_start

ZIP_MAGIC = b"PK\x03\x04"
PICKLE_MAGIC = b"\x80"

_INSTALL = 'pip install "gptkern[torch]"'


class _SavedConfig:
    """Stands in for build-nanogpt's GPTConfig. It only receives that object's fields."""


def read_pickle(path: Path, *, zipped: bool) -> object:
    """Loads tensors and plain containers, and refuses whatever would run code."""
    if zipped and not zipfile.is_zipfile(path):
        raise ValueError("the file is truncated or damaged (its zip directory is missing)")
    try:
        import torch
    except ImportError as error:
        raise ValueError(f"reading a PyTorch pickle needs PyTorch: {_INSTALL}") from error
    if torch.__version__ < "2.6":  # compares as versions do; older ones can be made to run code
        raise ValueError(f"PyTorch {torch.__version__} cannot read pickles safely: {_INSTALL}")
    # PyTorch takes these off its one list afterwards, even those that the caller had put there.
    allowed = list(set(_training_records()).difference(torch.serialization.get_safe_globals()))
    try:
        with warnings.catch_warnings(), torch.serialization.safe_globals(allowed):
            warnings.simplefilter("ignore")  # they advise PyTorch's callers, not ours
            mappable = zipped and _is_uncompressed(path)
            return torch.load(path, map_location="cpu", weights_only=True, mmap=mappable)
    except Exception as error:  # a damaged pickle can raise anything
        raise ValueError(_explain(error, path)) from None  # its own text advises an unsafe load


def _is_uncompressed(path: Path) -> bool:
    """PyTorch maps an entry's bytes as they lie, without asking whether they are compressed."""
    with zipfile.ZipFile(path) as archive:
        return all(entry.compress_type == zipfile.ZIP_STORED for entry in archive.infolist())


def _has_default_protocol(path: Path) -> bool:
    start = read_start(path, 2)
    with suppress(zipfile.BadZipFile, StopIteration), zipfile.ZipFile(path) as archive:
        name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        with archive.open(name) as file:
            start = file.read(2)
    return start in (PICKLE_MAGIC + b"\x02", ZIP_MAGIC[:2])


def _explain(error: Exception, path: Path) -> str:
    if "TorchScript archives" in str(error):
        return (
            "it is a TorchScript archive, which holds code; if you trust it, save its tensors with "
            "torch.save(torch.jit.load(path).state_dict(), new_path)"
        )
    refusal = str(error) if isinstance(error, pickle.UnpicklingError) else ""
    if wanted := re.search(r"GLOBAL (\S+)", refusal):
        return (
            f"refused, because loading it would run code ({wanted[1]}); save only tensors, "
            "as with torch.save(model.state_dict(), path)"
        )
    if "not in the zipfile format" in refusal:
        return (
            "it has the format from before PyTorch 1.6, which this PyTorch cannot read without a "
            'risk of running code; convert it once after pip install "torch==2.13.0"'
        )
    if "Unsupported operand" in refusal and not _has_default_protocol(path):
        return "PyTorch reads safely only what torch.save wrote with its default pickle_protocol"
    return f"the file is truncated, damaged or not a PyTorch checkpoint ({type(error).__name__})"


def _training_records() -> list[Any]:
    """What training scripts save beside the weights: their arguments, and NumPy's numbers."""
    scalar = np.float64().__reduce__()[0]
    names = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    number_types = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    configs = [(_SavedConfig, f"{module}.GPTConfig") for module in ("__main__", "train_gpt2")]
    return [argparse.Namespace, np.dtype, *names, *number_types, *configs]


def to_numpy(name: str, value: Any) -> NDArray[Any]:
    """An array, or a PyTorch tensor as a view where it can be."""
    if not hasattr(value, "untyped_storage"):
        return np.asarray(value)
    import torch

    try:
        tensor = value.detach().cpu()
        # Zero strides let a tiny file claim a tensor of any size.
        if tensor.numel() * tensor.element_size() > tensor.untyped_storage().nbytes():
            raise ValueError(f"tensor {name!r} claims more values than it stores")
        if tensor.dtype == torch.bfloat16:
            return np.asarray(tensor.view(torch.int16)).view(numpy_type("bfloat16"))
        return np.asarray(tensor)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"tensor {name!r} is not a plain array of numbers ({error})") from error
