"""A float32 GGUF file, and llama.cpp's own quantisations of it."""

import ctypes
import os
from pathlib import Path

import gguf
import llama_cpp as llama

from bench.peer_models import Source
from bench.runtimes.llama_cpp import SILENCE

FILE_TYPES = {
    "float16": llama.LLAMA_FTYPE_MOSTLY_F16,
    "bfloat16": llama.LLAMA_FTYPE_MOSTLY_BF16,
    "Q8_0-body": llama.LLAMA_FTYPE_MOSTLY_Q8_0,
    "Q8_0": llama.LLAMA_FTYPE_MOSTLY_Q8_0,
    "Q4_0": llama.LLAMA_FTYPE_MOSTLY_Q4_0,
}


def _write_float32(source: Source, path: Path) -> None:
    config, writer = source.config, gguf.GGUFWriter(path, "gpt2")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(config.context_length)
    writer.add_embedding_length(config.emb_dim)
    writer.add_feed_forward_length(config.feed_forward_dim)
    writer.add_head_count(config.n_heads)
    writer.add_block_count(config.n_layers)
    writer.add_layer_norm_eps(config.eps)
    # The race passes ids, so the file needs only the vocabulary's size.
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config.n_layers)
    for name, values in source.weights.items():
        if name.startswith("h.") and values.ndim == 2:
            values = source.linear(name.removesuffix(".weight"))[0]
        prefix = "" if name.startswith("lm_head") else "transformer."
        writer.add_tensor(names.get_name(prefix + name, (".weight", ".bias")), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write(source: Source, folder: Path) -> None:
    original = folder / "float32.gguf"
    _write_float32(source, original)
    llama.llama_log_set(SILENCE, ctypes.c_void_p())
    for dtype, file_type in FILE_TYPES.items():
        settings = llama.llama_model_quantize_default_params()
        settings.ftype = file_type
        if dtype.endswith("-body"):
            settings.output_tensor_type = settings.token_embedding_type = llama.GGML_TYPE_F16
        paths = os.fsencode(original), os.fsencode(folder / f"{dtype}.gguf")
        if llama.llama_model_quantize(*paths, ctypes.byref(settings)):
            raise RuntimeError(f"llama.cpp could not convert the model to {dtype}")
