"""What the harness's users type for its transformers back end, in gptkern's terms."""

import inspect
from collections.abc import Mapping
from typing import Any

from gptkern._base.notes import note
from gptkern._base.options import declared
from gptkern._inference.info import info
from gptkern._inference.options import Generating
from gptkern.model import GPT2

# The options of decoding that have transformers' names and defaults.
DECODING = {
    name: declared(Generating)[name].option.default
    for name in (
        *("repetition_penalty", "no_repeat_ngram_size", "min_new_tokens", "min_p"),
        *("num_beams", "length_penalty"),
    )
}
# These decide how PyTorch goes about its work. No code from a repository is ever run here.
_WITHOUT_EFFECT = (
    *("trust_remote_code", "logits_cache", "use_fast_tokenizer", "use_safetensors", "use_cache"),
    *("attn_implementation", "softmax_dtype", "low_cpu_mem_usage", "device_map", "parallelize"),
    *("max_memory_per_gpu", "max_cpu_memory", "offload_folder"),
)
_ONLY_UNSET = (
    *("truncation", "mixed_precision_dtype", "tp_plan", "delta", "autogptq", "gptqmodel"),
    *("gguf_file", "load_in_8bit", "load_in_4bit", "think_end_token", "enable_thinking"),
    "chat_template_args",
)
_OUR_NAMES = {"peft": "adapter", "torch_dtype": "dtype"}
_FLOAT32 = ("auto", "float", "float32", "fp32")
_FLOAT16 = ("float16", "half", "fp16")


def loading_options(typed: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `GPT2.from_pretrained`. Refuses any other that would change the results."""
    known = inspect.signature(GPT2.from_pretrained).parameters
    options: dict[str, Any] = {}
    for name, value in typed.items():
        ours = _OUR_NAMES.get(name, name)
        causal = name != "backend" or value in ("default", "causal")
        if not causal or (name in _ONLY_UNSET and value):
            raise ValueError(f"the model argument {name}={value!r} is not supported")
        if name in (*_WITHOUT_EFFECT, *_ONLY_UNSET, "backend"):
            continue
        if ours not in known or ours == "source":
            raise TypeError(f"the model argument {name} is not known")
        if ours in options:
            raise TypeError(f"{ours} is given twice, under two names")
        if value is not None:
            options[ours] = value
    if "dtype" in options:
        options["dtype"] = _dtype(str(options["dtype"]).removeprefix("torch."))
    # The harness reads a revision of digits as a number, and allows "main" with a local folder.
    if (revision := str(options.pop("revision", "main"))) != "main":
        options["revision"] = revision
    if options.get("device") in ("cuda:0", "auto"):  # the first is its command line's default
        usable = info()["cuda_devices"] and options.get("dtype") not in ("int16", "int8")
        options["device"] = "cuda" if usable else "cpu"
    return options


def _dtype(name: str) -> str:
    if name in _FLOAT16:
        note(f"gptkern has no {name}, so the model runs in float32, which is more exact")
    return "float32" if name in _FLOAT32 + _FLOAT16 else "bfloat16" if name == "bf16" else name
