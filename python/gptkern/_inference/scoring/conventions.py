"""The choices on which published word surprisals differ."""

from dataclasses import dataclass

from gptkern._base import checks
from gptkern._inference.scoring.windows import check_stride

WITHOUT_START = "pass bos=False (--no-bos)"  # the advice for a model that has no start token


@dataclass(frozen=True)
class Conventions:
    bos: bool = True
    leading_space: bool = False
    stride: int | None = None
    window: int | None = None
    corrected: bool = True  # False for text without spaces, which has no boundary to correct for

    def __post_init__(self) -> None:
        checks.flag("bos", self.bos)
        checks.flag("leading_space", self.leading_space)

    def windows(self, context_length: int) -> tuple[int, int]:
        """The most tokens that the model sees at once, and how far apart such windows start."""
        window = context_length
        if self.window is not None:
            window = checks.integer("window", self.window, 1, context_length)
        return window, check_stride(self.stride, window)
