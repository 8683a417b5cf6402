"""The checkpoints of Sebastian Raschka's "Build a Large Language Model (From Scratch)"."""

from typing import Any

from gptkern._checkpoints.layout import Layout, Stored

_MODULES = {
    "wte": ["tok_emb"],
    "wpe": ["pos_emb"],
    "ln_1": ["norm1"],
    "attn.c_attn": ["att.W_query", "att.W_key", "att.W_value"],
    "attn.c_proj": ["att.out_proj"],
    "ln_2": ["norm2"],
    "mlp.c_fc": ["ff.layers.0"],
    "mlp.c_proj": ["ff.layers.2"],
    "ln_f": ["final_norm"],
}
_FAST_MODULES = {"attn.c_attn": ["att.qkv"], "attn.c_proj": ["att.proj"]}  # of GPTModelFast
_NORM_PARTS = {"weight": "scale", "bias": "shift"}


def matches(stored: Stored) -> bool:
    return any(name.startswith(("tok_emb.", "trf_blocks.")) for name in stored)


def layout(stored: Stored) -> Layout:
    embedding, head = stored.get("tok_emb.weight"), stored.get("out_head.weight")
    classifies = embedding is not None and head is not None and head.shape[:1] < embedding.shape[:1]
    modules = _MODULES | {"score" if classifies else "lm_head": ["out_head"]}
    if any(".att.qkv." in name for name in stored):
        modules |= _FAST_MODULES
    own_norms = any(name.endswith(".scale") for name in stored)  # or else PyTorch's LayerNorm

    def stored_as(name: str) -> list[str]:
        module, _, part = name.rpartition(".")
        block = ""
        if module.startswith("h."):
            _, layer, module = module.split(".", 2)
            block = f"trf_blocks.{layer}."
        part = _NORM_PARTS[part] if own_norms and module.startswith("ln_") else part
        return [f"{block}{own}.{part}" for own in modules.get(module, [module])]

    tied = head is not None and head is embedding
    stated: dict[str, Any] = {"tie_weights": tied, "bias": True, "classify_padded": classifies}
    return Layout(stated, stored_as, transposed=True, unused=(".att.mask",))
