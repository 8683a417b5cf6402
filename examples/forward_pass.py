"""GPT-2's forward pass from gptkern.ops alone, with the shape after each step."""

import numpy as np

from gptkern import GPT2, load_weights, ops

config, weights = load_weights()
model = GPT2.from_pretrained()
ids = model.tokenizer.encode("Every effort moves you")


def show(step: str, x: np.ndarray) -> None:
    print(f"{step:24}{x.shape}")


def norm(x: np.ndarray, name: str) -> np.ndarray:
    return ops.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"], eps=config.eps)


def linear(x: np.ndarray, name: str, activation: str | None = None) -> np.ndarray:
    return ops.matmul(x, weights[f"{name}.weight"], weights[f"{name}.bias"], activation=activation)


stream = weights["wte.weight"][ids] + weights["wpe.weight"][: len(ids)]
show("embeddings", stream)

for layer in range(config.n_layers):
    block = f"h.{layer}"
    qkv = linear(norm(stream, f"{block}.ln_1"), f"{block}.attn.c_attn")
    q, k, v = qkv.reshape(len(ids), 3, config.n_heads, config.head_dim).transpose(1, 2, 0, 3)
    mixed = ops.attention(q, k, v, causal=True).transpose(1, 0, 2).reshape(stream.shape)
    stream = stream + linear(mixed, f"{block}.attn.c_proj")
    hidden = linear(norm(stream, f"{block}.ln_2"), f"{block}.mlp.c_fc", config.activation)
    stream = stream + linear(hidden, f"{block}.mlp.c_proj")
    if layer == 0:
        show("queries, keys, values", qkv)
        show("queries by head", q)
        show("heads joined", mixed)
        show("feed-forward", hidden)

show(f"after {config.n_layers} blocks", stream)
logits = ops.matmul(norm(stream, "ln_f"), weights["wte.weight"].T)  # the head is the embedding
show("logits", logits)

print(f"next token: {model.tokenizer.token_text(logits[-1].argmax())!r}")
print(f"largest difference from the model: {np.abs(logits - model(ids)).max():.1e}")
