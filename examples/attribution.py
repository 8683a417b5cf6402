"""Patching all 144 heads in three passes. Draws attribution.png. Needs gptkern[plots].

patching.py runs the model once for each head. Attribution patching (Nanda, 2023) estimates the same
effects: to first order, giving a head its output from another prompt changes a logit difference by
that change times the head's gradient. One backward pass has the gradients of every head.
"""

import numpy as np
from matplotlib.figure import Figure

from gptkern import GPT2

TEMPLATE = "<|endoftext|>When {} and {} went to the shops, {} gave the bag to"

model = GPT2.from_pretrained()
john, mary = model.tokenizer.encode(" John Mary")
clean, other = (
    model.tokenizer.encode(TEMPLATE.format(*names), allow_special=True)
    for names in (("John", "Mary", "John"), ("Tom", "Anna", "Paul"))
)

outputs = model.activations([clean, other], "blocks.*.z")  # each is (tokens, heads, head_dim)
slopes = model.gradients(other, "blocks.*.z", {mary: 1, john: -1})
effects = np.array(
    [((new - old) * slopes[z]).sum(axis=(0, 2)) for z, (new, old) in outputs.items()]
)

ranked = sorted(np.ndindex(effects.shape), key=lambda place: -effects[place])
for layer, head in ranked[:5] + ranked[-3:]:
    print(f"{f'{layer}.{head}':6}{effects[layer, head]:+.2f}")

figure = Figure((6, 5), layout="constrained")
axes = figure.subplots()
limit = np.abs(effects).max()
image = axes.imshow(effects, cmap="RdBu", vmin=-limit, vmax=limit)
axes.set(title="Attribution patching", xlabel="head", ylabel="layer")
axes.set(xticks=range(model.config.n_heads), yticks=range(model.config.n_layers))
figure.colorbar(image, label='estimated change in the logit of " Mary" less " John"')
figure.savefig("attribution.png")
