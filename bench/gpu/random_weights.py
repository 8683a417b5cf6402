"""Weights for a machine that has no checkpoint, with the traits that make GPT-2 hard to compute.

A model fresh from initialisation hides faults. Its biases are 0 and its attention is nearly even,
so a key that goes missing changes little, and none of its numbers is large enough to lose digits.
"""

import numpy as np

from bench.random_checkpoint import tensor_shapes
from gptkern import Config


def random_weights(config: Config) -> dict[str, np.ndarray]:
    """For a tied head."""
    generator, weights = np.random.default_rng(0), {}
    for name, shape in tensor_shapes(config).items():
        values = generator.standard_normal(shape, np.float32)
        if len(shape) == 1:
            weights[name] = 0.1 * values + name.endswith(".weight")
        elif name.startswith("h."):
            weights[name] = values * (0.4 if "c_proj" in name else 1.3) / shape[0] ** 0.5
        else:
            weights[name] = values * 3 / config.emb_dim**0.5

    # The first position has two channels of the residual stream in the hundreds and thousands.
    huge, steady = np.split(generator.choice(config.emb_dim, 5, replace=False), [2])
    weights["wpe.weight"][0, huge] = 800, 3000
    # Three more are large at every position. The blocks' norms turn them down, the last turns them
    # up, and all tokens' embeddings lean one way in them, which puts every logit near -70.
    weights["h.0.mlp.c_proj.bias"][steady] = config.emb_dim**0.5 / 3
    for layer in range(config.n_layers):
        for norm in ("ln_1", "ln_2"):
            weights[f"h.{layer}.{norm}.weight"][steady] = 0.1
    weights["ln_f.weight"][steady] = 17
    weights["wte.weight"][:, steady] = 0.05 * weights["wte.weight"][:, steady] - 0.3
    return weights
