"""Trains one model in several processes, which may be on several machines. Needs mpi4py.

    mpiexec -n 2 python examples/data_parallel.py

Each process, or rank, starts from the same weights and finds the gradients of its own share of the
rows. All then apply the mean of those, so their weights stay equal. The model goes to `shared-run`.
"""

import numpy as np
from mpi4py import MPI

from gptkern import AdamW, Config, Trainer, windows

TEXT = b"Many hands make light work, and too many cooks spoil the broth. " * 4
ROWS, STEPS = 12, 40

world = MPI.COMM_WORLD
inputs, targets = windows(list(TEXT), 16)
config = Config(vocab_size=256, context_length=16, emb_dim=32, n_heads=2, n_layers=2)
# Give each rank its share of its machine's cores.
trainer = Trainer(config, seed=0, optimizer=AdamW(lr=0.005, clip=1.0), threads=1)
random = np.random.default_rng(0)

for step in range(STEPS):
    rows = random.integers(len(inputs), size=ROWS)
    own = rows[world.rank :: world.size]
    # With these weights, the ranks' losses add up to the mean over all targets.
    weights = np.full(len(own), 1 / targets[rows].size)
    loss, gradients = trainer.gradients(inputs[own], targets[own], loss_weights=weights)
    for gradient in gradients.values():
        world.Allreduce(MPI.IN_PLACE, gradient)
    trainer.update(gradients)
    loss = world.allreduce(loss)
    if world.rank == 0 and step % 10 == 9:
        print(f"step {step + 1}: loss {loss:.4f} on {world.size} ranks")

if world.rank == 0:
    trainer.save("shared-run", overwrite=True)
