"""What a row is prepared from: inputs that every side draws alike, and models loaded once."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bench import runtimes
from bench.worker import CHECKOUT
from gptkern import GPT2, Tokenizer, load_tokenizer

OURS = "gptkern"
_runtime, _tokenizer = cache(runtimes.load), cache(load_tokenizer)


@cache
def _sentences() -> list[str]:
    """The manual's plain ones, since made-up text has too few different words."""
    pages = " ".join(p.read_text(encoding="utf-8") for p in sorted(CHECKOUT.glob("docs/*.md")))
    plain = r"(?<=\. )[A-Z][\w,']*(?: [\w,']+){4,20}\.(?= )"
    return sorted(set(re.findall(plain, " ".join(pages.split()), re.ASCII)))


@dataclass
class Case:
    side: str  # "gptkern", or a name in the row's `against`
    seed: list[int]
    source: str  # of the model
    threads: int
    scratch: Path

    @property
    def ours(self) -> bool:
        return self.side == OURS

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def floats(self, *shape: int) -> np.ndarray:
        return self.random.random(shape, np.float32) - 0.5

    def sentences(self, count: int) -> list[str]:
        """Of about 14 tokens. They repeat only beyond some hundreds."""
        known = _sentences()
        return [known[n] for n in self.random.choice(len(known), count, count > len(known))]

    def ids(self, count: int) -> list[int]:
        return self.tokenizer.encode(" ".join(self.sentences(count // 6 + 1)))[:count]

    def text(self, tokens: int) -> str:
        return self.tokenizer.decode(self.ids(tokens))

    def folder(self) -> Path:
        """A new one, which goes when the row ends."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    @property
    def tokenizer(self) -> Tokenizer:
        return _tokenizer(self.source)

    @property
    def runtime(self) -> Any:
        """This side's driver from `bench.runtimes`, in float32. Other rows share it."""
        name = "transformers" if self.side in ("transformers", "torch", "peft") else OURS
        return _runtime(f"{name}:float32", self.source, None, self.threads)

    @property
    def model(self) -> GPT2 | Any:
        """A GPT2, or on the side of transformers its GPT2LMHeadModel."""
        return self.runtime.model

    def python(self, *arguments: object) -> Callable[[], bytes]:
        """A call that runs a new Python to its end, and returns what it printed."""
        line = [sys.executable, *map(str, arguments)]
        return lambda: subprocess.check_output(line, stdin=subprocess.DEVNULL)
