"""What tells a job's model from any other: its weights as stored, and how it splits text."""

import json

from gptkern import GPT2
from gptkern._base.options import among
from gptkern._checkpoints.checkpoint import Checkpoint
from gptkern._checkpoints.loading import open_checkpoint
from gptkern._checkpoints.options import Loading
from gptkern._checkpoints.shapes import attention_scales
from gptkern._tools.cli.model_flags import ModelSource
from gptkern._tools.corpus import first_release
from gptkern._tools.corpus.manifest import ModelRecord


def load_with_record(source: ModelSource) -> tuple[GPT2, ModelRecord]:
    options = source.options
    checkpoint = open_checkpoint(source.name, **among(Loading, options))
    model = GPT2(checkpoint, options)
    model.perplexity([])  # refuses a classifier
    if model.start_id is None:
        raise ValueError("this model has no start token; a document is scored after one")
    place = filter(None, [source.name, options["subfolder"], options["filename"]])
    adapter = f" with the adapter {options['adapter']}" if options["adapter"] else ""
    backend = model.tokenizer._backend
    return model, ModelRecord(
        "/".join(map(str, place)) + adapter,
        options["revision"],
        _digest(checkpoint, model),
        model.dtype,
        model.device,
        backend.fingerprint(),
        first_release.split_otherwise(checkpoint.tokenizer.files(), backend),
        first_release.started_otherwise(model, checkpoint.tokenizer.overruled_start),
    )


def _digest(checkpoint: Checkpoint, model: GPT2) -> str:
    """Of all that decides the scores. Manifests store it, so what goes in may never change."""
    config, tokenizer = model.config, model.tokenizer
    scales = [f"{scale:.6g}" for scale in attention_scales(config)]
    settings = [config.n_heads, config.eps, config.activation, scales, model.start_id]
    tokens = [tokenizer.token_bytes(token).hex() for token in range(tokenizer.vocab_size)]
    return checkpoint.digest(json.dumps([settings, tokens]))
