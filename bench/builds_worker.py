"""One side of `bench.builds`: for each line that names a job and a round, prints its speed."""

import functools
import json
import sys
import time

import gptkern
from bench import jobs, texts
from bench.runtimes.gptkern import Gptkern


def training_rate(trainer: gptkern.Trainer, ids: list[int]) -> float:
    """One step of every weight, on four rows of up to 128 tokens."""
    length = min(128, trainer.config.context_length)
    rows = [ids[at : at + length + 1] for at in range(0, 4 * length, length)]
    start = time.perf_counter()
    trainer.step([row[:-1] for row in rows], [row[1:] for row in rows])
    return 4 * length / (time.perf_counter() - start)


def main(model: str, dtype: str, threads: str) -> None:
    runtime = Gptkern(model, dtype, int(threads))
    tokenizer = runtime.model.tokenizer
    rows = [[tokenizer.eot_id, *tokenizer.encode(text)] for text in texts.sentences(None)]
    ids = list(tokenizer.encode(texts.prose(None)))
    known = jobs.standard(runtime.model.config, ids, rows)
    trainer = functools.cache(lambda: gptkern.Trainer(model, threads=int(threads)))
    print(json.dumps(f"{gptkern._engine.__file__} ({gptkern.info()['isa']})"), flush=True)
    for name, turn in map(str.split, sys.stdin):
        if name == "train":
            rate = training_rate(trainer(), ids)
        else:
            rate = jobs.rate(runtime, known[name].in_round(int(turn)))
        print(rate, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
