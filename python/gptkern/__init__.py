"""GPT-2 on hand-written C++ and CUDA kernels.

>>> from gptkern import GPT2
>>> GPT2.from_pretrained().generate("Every effort moves you", 2)
' forward.'
"""

from typing import TYPE_CHECKING

from gptkern import ops, reference
from gptkern._base.errors import CheckpointError
from gptkern._checkpoints.checkpoint import Origin
from gptkern._checkpoints.conversion import convert
from gptkern._checkpoints.loading import load_config, load_tokenizer, load_weights
from gptkern._engine import version as __version__
from gptkern._inference.chat.replies import Conversation
from gptkern._inference.generation.batch import Completion
from gptkern._inference.generation.prediction import Candidate
from gptkern._inference.generation.session import Session
from gptkern._inference.info import info
from gptkern._inference.inspection.trace import Trace
from gptkern._inference.scoring.perplexity import Perplexity
from gptkern._inference.scoring.score import Score
from gptkern._inference.scoring.words import Word
from gptkern._training.options import AdamW, LoRA
from gptkern._training.train_state import Evaluation, Step
from gptkern._training.windows import windows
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
    "Conversation",
    "Evaluation",
    "LoRA",
    "Origin",
    "Perplexity",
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
    "load_config",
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
    Evaluation,
    LoRA,
    Origin,
    Perplexity,
    Score,
    Step,
    Trace,
    Word,
):
    _class.__module__ = __name__

if TYPE_CHECKING:
    from gptkern._tools.train.record import TrainingResult
    from gptkern._tools.train.run import train
else:

    def __getattr__(name: str) -> object:
        """The one tool that is offered here is imported when it is first asked for."""
        if name not in ("train", "TrainingResult"):
            raise AttributeError(f"module 'gptkern' has no attribute {name!r}")
        from gptkern._tools.train.record import TrainingResult
        from gptkern._tools.train.run import train

        TrainingResult.__module__ = __name__
        globals().update(train=train, TrainingResult=TrainingResult)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
