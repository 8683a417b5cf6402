"""PEFT's adapter_config.json. Each option is followed, known to change no logit, or refused."""

import math
import re
from collections.abc import Mapping
from typing import Any

from gptkern._base import checks

_FOLLOWED = {
    *("peft_type", "task_type", "auto_mapping", "base_model_name_or_path", "revision"),
    *("r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "use_dora", "lora_bias"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("modules_to_save", "ensure_weight_tying", "bias", "init_lora_weights"),
}
_WITHOUT_EFFECT = {
    *("peft_version", "inference_mode", "lora_dropout", "runtime_config"),
    "fan_in_fan_out",  # PEFT corrects it to suit each layer
    # These act only through an option that is checked.
    *("eva_config", "corda_config", "astra_config", "loftq_config", "lora_ga_config"),
    *("megatron_core", "qalora_group_size"),
}
_UNSET: tuple[object, ...] = (None, False, "", [], {})
# The other ways to start training, such as "pissa", also change the base model's weights.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_TASKS = (None, "CAUSAL_LM", "SEQ_CLS", "FEATURE_EXTRACTION")
_CLASSIFIER = "GPT2ForSequenceClassification"
_OTHER_HEADS = ("GPT2ForTokenClassification", "GPT2ForQuestionAnswering")


class AdapterSettings:
    """A `module` is a layer under PEFT's name for it, such as "transformer.h.0.attn.c_attn"."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        _refuse_unsupported(settings)
        self._settings = settings
        self.base = _optional_text(settings, "base_model_name_or_path")
        self.base_revision = _optional_text(settings, "revision")
        self.dora, self.lora_bias, self.keeps_tied, self._rank_stabilised = (
            checks.flag(key, settings.get(key) or False)
            for key in ("use_dora", "lora_bias", "ensure_weight_tying", "use_rslora")
        )
        self.classifies = (
            settings.get("task_type") == "SEQ_CLS" or _model_class(settings) == _CLASSIFIER
        )

    def rank(self, module: str) -> int:
        return checks.integer("r", self._for_module("r", "rank_pattern", module), 1)

    def scale(self, module: str) -> float:
        """What the product of its two matrices is multiplied by."""
        alpha = self._for_module("lora_alpha", "alpha_pattern", module)
        rank = self.rank(module)
        divisor = math.sqrt(rank) if self._rank_stabilised else rank
        return checks.number("lora_alpha", alpha, minimum=0) / divisor

    def has_own_copy(self, module: str) -> bool:
        """Whether training replaced the whole module by a copy, which shares no weights."""
        copied = self._list("modules_to_save")
        return any(_matches(rf"(.*\.)?({name})(\..*)?", module) for name in copied)

    def targets(self, module: str) -> bool:
        """Whether PEFT gives this linear layer or embedding a pair of low-rank matrices."""
        if self._names("exclude_modules", module) or self.has_own_copy(module):
            return False
        layer = re.search(r"\bh\.(\d+)\.", module)
        wanted = self._settings.get("target_modules")
        if wanted is None:  # PEFT's default for GPT-2
            return module.endswith(".c_attn")
        if wanted == "all-linear":
            return layer is not None
        layers = self._list("layers_to_transform")
        if layers and not isinstance(wanted, str) and module not in wanted:
            lists = self._list("layers_pattern") or ["h"]
            in_blocks = any(_matches(rf"(.*\.)?({name})\.\d+\..*", module) for name in lists)
            if not (in_blocks and layer and int(layer[1]) in layers):
                return False
        return self._names("target_modules", module)

    def _names(self, key: str, module: str) -> bool:
        """One string is a pattern for the whole name; a list has the ends of names."""
        if isinstance(pattern := self._settings.get(key), str):
            return _matches(pattern, module)
        return any(f".{module}".endswith(f".{name}") for name in self._list(key))

    def _list(self, key: str) -> list[Any]:
        value = self._settings.get(key)
        return value if isinstance(value, list) else [] if value in (None, "") else [value]

    def _for_module(self, key: str, exceptions: str, module: str) -> object:
        patterns = self._settings.get(exceptions) or {}
        if not isinstance(patterns, dict):
            raise ValueError(f"{exceptions} must map modules to numbers, not be {patterns!r}")
        own = (value for name, value in patterns.items() if _matches(rf"(.*\.)?({name})", module))
        return next(own, self._settings.get(key, 8))  # PEFT's default for both


def _refuse_unsupported(settings: Mapping[str, Any]) -> None:
    if (kind := settings.get("peft_type")) != "LORA":
        raise ValueError(f"peft_type is {kind!r}, but only 'LORA' adapters are supported")
    for key, value in settings.items():
        if key not in _FOLLOWED | _WITHOUT_EFFECT and value not in _UNSET:
            raise ValueError(f"{key} is set, which is not supported")
    if (task := settings.get("task_type")) not in _TASKS:
        raise ValueError(f"task_type is {task!r}, but only language and class heads are supported")
    if (model := _model_class(settings)) in _OTHER_HEADS:
        raise ValueError(f"auto_mapping names {model}, whose head is not supported")
    if (start := settings.get("init_lora_weights", True)) not in _PLAIN_STARTS:
        raise ValueError(
            f"init_lora_weights={start!r} is not supported; "
            "merge the adapter with PEFT's merge_and_unload(), and save that model"
        )
    checks.choice("bias", settings.get("bias", "none"), ("none", "all", "lora_only"))


def _model_class(settings: Mapping[str, Any]) -> object:
    mapping = settings.get("auto_mapping")
    return mapping.get("base_model_class") if isinstance(mapping, dict) else None


def _optional_text(settings: Mapping[str, Any], key: str) -> str | None:
    return checks.text(key, settings[key]) if settings.get(key) else None


def _matches(pattern: str, module: str) -> bool:
    try:
        return re.fullmatch(pattern, module) is not None
    except re.error as error:
        raise ValueError(f"the pattern {pattern!r} for modules is not valid ({error})") from error
