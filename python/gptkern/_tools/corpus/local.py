"""The model of a corpus job, running in this process."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gptkern._base import checks
from gptkern._checkpoints.checkpoint import Checkpoint
from gptkern._checkpoints.loading import open_checkpoint
from gptkern._checkpoints.shapes import attention_scales
from gptkern._inference.codec import TextCodec
from gptkern._inference.network import Network
from gptkern._tools.corpus import first_release, manifest
from gptkern._tools.corpus.rows import Part, score_part


class LocalRunner:
    def __init__(
        self, model: str, dtype: str, device: str, threads: int | None, **loading: Any
    ) -> None:
        """`loading` has every option of `open_checkpoint`."""
        checkpoint = open_checkpoint(model, **loading)
        self.codec = TextCodec(checkpoint.config, checkpoint.tokenizer)
        self.network = Network.load(checkpoint, dtype, device, checks.threads(threads))
        self.network.require_language_head("score")
        source = "/".join(filter(None, [model, loading["subfolder"], loading["filename"]]))
        source += f" with the adapter {loading['adapter']}" if loading["adapter"] else ""
        self._record = manifest.Model(
            source,
            loading["revision"],
            _digest(checkpoint, self.codec),
            dtype,
            device,
            self.codec.backend.fingerprint(),
            first_release.split_otherwise(checkpoint.tokenizer.files(), self.codec.backend),
            first_release.started_otherwise(checkpoint, self.codec),
        )

    def describe(self) -> tuple[manifest.Model, int]:
        return self._record, self.network.config.context_length

    def score(
        self, parts: Iterable[Part], options: manifest.Options, advance: Callable[[int], None]
    ) -> Iterator[tuple[str, bytes]]:
        return (
            (part.name, score_part(self.network, self.codec, part, options, advance))
            for part in parts
        )


def _digest(checkpoint: Checkpoint, codec: TextCodec) -> str:
    """Of all that decides the scores. Manifests store it, so what goes in may never change."""
    config, tokenizer = checkpoint.config, codec.tokenizer
    start_id = codec.start_id("a document is scored after one")
    scales = [f"{scale:.6g}" for scale in attention_scales(config)]
    settings = [config.n_heads, config.eps, config.activation, scales, start_id]
    tokens = [tokenizer.token_bytes(token).hex() for token in range(tokenizer.vocab_size)]
    return checkpoint.digest(json.dumps([settings, tokens]))
