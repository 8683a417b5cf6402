"""Which attention heads find the indirect object? Draws patching.png. Needs gptkern[plots].

After "When John and Mary went to the shops, John gave the bag to", GPT-2 prefers " Mary" to
" John". With three other names in the prompt, it has no reason to. Patching runs that second prompt
with one head's output taken from the first, and measures how much of the preference comes back.

Wang et al. (2022) call 9.9, 9.6 and 10.0 name movers, since they copy the answer to the last
position, and 10.7 and 11.10 negative name movers, since they write against it.
"""

import numpy as np
from matplotlib.figure import Figure

from gptkern import GPT2

TEMPLATE = "<|endoftext|>When {} and {} went to the shops, {} gave the bag to"

model = GPT2.from_pretrained()
n_layers, n_heads = model.config.n_layers, model.config.n_heads
john, mary = model.tokenizer.encode(" John Mary")
clean, other = (
    model.tokenizer.encode(TEMPLATE.format(*names), allow_special=True)
    for names in (("John", "Mary", "John"), ("Tom", "Anna", "Paul"))
)
sites = [f"blocks.{layer}.z" for layer in range(n_layers)]  # (tokens, heads, head_dim)
saved = model.activations(clean, sites)


def preference(model: GPT2, ids: list[int]) -> float:
    logits = model.session(ids).logits  # of the last position alone, which is quicker
    return logits[mary] - logits[john]


def with_patch(site: str, head: int) -> GPT2:
    def patch(z: np.ndarray, positions: np.ndarray) -> np.ndarray:
        z[:, head] = saved[site][positions, head]
        return z

    return model.with_hooks({site: patch})


high, low = preference(model, clean), preference(model, other)
patched = [[preference(with_patch(site, head), other) for head in range(n_heads)] for site in sites]
restored = (np.array(patched) - low) / (high - low)

ranked = sorted(np.ndindex(restored.shape), key=lambda place: -restored[place])
for layer, head in ranked[:5] + ranked[-3:]:
    print(f"{f'{layer}.{head}':6}{restored[layer, head]:+.0%}")

figure = Figure((6, 5), layout="constrained")
axes = figure.subplots()
limit = np.abs(restored).max()
image = axes.imshow(restored, cmap="RdBu", vmin=-limit, vmax=limit)
axes.set(title="Patching one head", xlabel="head", ylabel="layer")
axes.set(xticks=range(n_heads), yticks=range(n_layers))
figure.colorbar(image, label="share of the preference restored")
figure.savefig("patching.png")
