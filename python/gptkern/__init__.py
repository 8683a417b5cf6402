"""GPT-2 on hand-written C++ and CUDA kernels.

>>> from gptkern import GPT2
>>> GPT2.from_pretrained().generate("Every effort moves you", 2)
' forward.'
"""

from gptkern import ops, reference
from gptkern._base.errors import CheckpointError
from gptkern._checkpoints import convert, load_tokenizer, load_weights
from gptkern._engine import version as __version__
from gptkern._generation.job import Completion
from gptkern._generation.prediction import Candidate
from gptkern._generation.session import Session
from gptkern._inspection.trace import Trace
from gptkern._runtime.info import info
from gptkern._scoring.score import Score
from gptkern._scoring.words import Word
from gptkern._training.options import AdamW, LoRA
from gptkern._training.pairs import windows
from gptkern._training.run import Step
from gptkern._training_runs.record import TrainingResult
from gptkern._training_runs.run import train
from gptkern.config import Config
from gptkern.model import GPT2
from gptkern.tokenizer import Tokenizer
from gptkern.trainer import Trainer

__all__ = [
    "GPT2",
    "AdamW",
    "Candidate",
    "CheckpointError",
    "Completion",
    "Config",
    "LoRA",
    "Score",
    "Session",
    "Step",
    "Tokenizer",
    "Trace",
    "Trainer",
    "TrainingResult",
    "Word",
    "__version__",
    "convert",
    "info",
    "load_tokenizer",
    "load_weights",
    "ops",
    "reference",
    "train",
    "windows",
]

# Pickles and tracebacks name a class by its module, and the private ones may move.
for _class in (
    AdamW,
    Candidate,
    CheckpointError,
    Completion,
    LoRA,
    Score,
    Step,
    Trace,
    TrainingResult,
    Word,
):
    _class.__module__ = __name__
