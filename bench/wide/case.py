"""What a row is prepared from: inputs that every side draws alike, and models loaded once."""

import re
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from bench import runtimes
from bench.random_checkpoint import write_byte_tokenizer, write_checkpoint
from bench.worker import CHECKOUT
from gptkern import GPT2, Config, Tokenizer, load_tokenizer

OURS = "gptkern"
TINY = Config(257, 1024, 128, 4, 4, bos_id=256, eos_id=256)  # nanoGPT's small model, on bytes
_runtime, _tokenizer = lru_cache(2)(runtimes.load), cache(load_tokenizer)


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
    scratch: Path  # the row's own, within that of the run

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

    def file(self, name: str) -> str:
        """One of the model's files."""
        from huggingface_hub import try_to_load_from_cache

        local = Path(self.source, name)
        return str(local) if local.exists() else try_to_load_from_cache(self.source, name)

    def on(self, config: Config | None) -> "Case":
        """The same with random weights of this shape and a tokenizer of bytes, unless None."""
        if config is None:
            return self
        folder = self.scratch.with_name(f"model-{zlib.crc32(repr(config).encode())}")
        if not folder.exists():
            write_byte_tokenizer(write_checkpoint(folder, config, spread=0.02))
        return replace(self, source=str(folder))

    @property
    def tokenizer(self) -> Tokenizer:
        return _tokenizer(self.source)

    @property
    def runtime(self) -> Any:
        """This side's driver from `bench.runtimes`, in float32. Other rows share it."""
        theirs = self.side in ("transformers", "torch", "peft")
        entry = "transformers:float32-tuned" if theirs else "gptkern:float32"
        return _runtime(entry, self.source, None, self.threads)

    @property
    def model(self) -> GPT2 | Any:
        """A GPT2, or on the side of transformers its GPT2LMHeadModel."""
        return self.runtime.model

    def inferring(self, call: Callable[[], Any]) -> Callable[[], Any]:
        """For a peer's call: without PyTorch's record for gradients."""
        import torch

        return torch.inference_mode()(call)

    def python(self, *arguments: object) -> Callable[[], bytes]:
        """A call that runs a new Python to its end, and returns what it printed."""

        def run() -> bytes:
            done = subprocess.run(
                [sys.executable, *map(str, arguments)], input=b"", capture_output=True
            )
            if done.returncode:
                raise RuntimeError(done.stderr.decode(errors="replace"))
            return done.stdout

        return run
