"""What the scenarios that need a process of their own share."""

import numpy as np
from engine_tools import random_ids

from gptkern import Config, ops

MEDIUM = Config(vocab_size=4096, context_length=1024, emb_dim=256, n_heads=4, n_layers=4)


def use(model):
    """Runs every kind of call once, and returns all that they gave."""
    ids = random_ids(model.config, 20)
    return (
        model(ids).tobytes(),
        model.generate_ids([ids, ids[:3]], 3),
        model.generate_ids([ids], 3, temperature=1, top_p=0.9, seed=0),
        model.generate_ids([ids], 3, num_beams=2, repetition_penalty=1.2),
        model.session(ids).fork().feed(1).tobytes(),
        model.with_hooks({"blocks.0.z": lambda x, _: -x})(ids).tobytes(),
        model.score_ids([ids])[0].logprobs.tobytes(),
        ops.matmul(np.ones((40, 70)), np.ones((70, 300)), threads=model.threads).tobytes(),
    )
