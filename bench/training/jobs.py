"""The training jobs, and the roof of a step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bench import roof
from bench.timing import fastest_call
from gptkern import AdamW, Config, LoRA, Trainer

# The update reads a weight, its gradient and two moments, and writes three of them.
UPDATE_BYTES = 28
CHARACTER_MODEL = Config(65, 64, 128, 4, 4, qkv_bias=True, tie_weights=True, bos_id=0, eos_id=0)


@dataclass(frozen=True)
class TrainingJob:
    rows: int
    length: int
    lora: LoRA | None = None
    new_model: Config | None = None  # None trains the model that the command was given

    @property
    def tokens(self) -> int:
        return self.rows * self.length

    def batch(self, vocab_size: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        ids = np.random.default_rng(0).integers(vocab_size, size=(self.rows, self.length + 1))
        return ids[:, :-1].copy(), ids[:, 1:].copy()

    def roof_seconds(self, config: Config, limits: roof.Limits, dtype: str) -> float:
        """Each product and its gradients at the peak, and then the update at the bandwidth."""
        forward = roof.forward(config, [self.length] * self.rows, every_row=True)
        products, trained = 3 * forward.matmul_flops, config.num_parameters
        if self.lora:
            # Frozen weights have no gradient, and the first product's input needs none.
            width, hidden = config.emb_dim, config.feed_forward_dim
            trained = config.n_layers * self.lora.rank * (8 * width + 2 * hidden)
            products = 2 * forward.matmul_flops + 6 * self.tokens * (trained - width**2)
        seconds = products / limits.peak(dtype)
        if dtype == "int8":  # It goes forward in int16, and back no slower than that.
            wide, back = limits.peak("int16"), products - forward.matmul_flops
            seconds = forward.matmul_flops / wide + back / max(wide, limits.peak("int8"))
        attention = 3 * forward.attention_flops / limits.peak("float32")  # in every type
        return seconds + attention + UPDATE_BYTES * trained / limits.bandwidth


JOBS = {
    "short": TrainingJob(4, 64),
    "long": TrainingJob(2, 1024),
    "lora": TrainingJob(4, 256, LoRA()),
    "characters": TrainingJob(12, 64, new_model=CHARACTER_MODEL),
}


def stepper(name: str, source: str | None, dtype: str, threads: int) -> Callable[[], float]:
    """gptkern's step, which returns its loss. Without a source, on the job's new model."""
    job = JOBS[name]
    options = {"lora": job.lora, "dtype": dtype, "threads": threads}
    trainer = Trainer(source or job.new_model, optimizer=AdamW(1e-4, clip=1.0), **options)
    batch = job.batch(trainer.config.vocab_size)
    return lambda: trainer.step(*batch).loss


def fastest_step(step: Callable[[], float], seconds: float) -> float:
    return fastest_call(step, seconds, least_calls=1)
