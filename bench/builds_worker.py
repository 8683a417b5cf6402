"""One side of `bench.builds`: for each line that names a job and a round, prints its speed."""

import json
import sys

import gptkern
from bench import jobs, texts
from bench.runtimes.gptkern import Gptkern


def main(model: str, dtype: str, threads: str) -> None:
    runtime = Gptkern(model, dtype, int(threads))
    tokenizer = runtime.model.tokenizer
    rows = [[tokenizer.eot_id, *tokenizer.encode(text)] for text in texts.sentences(None)]
    known = jobs.standard(runtime.model.config, list(tokenizer.encode(texts.prose(None))), rows)
    print(json.dumps(f"{gptkern._engine.__file__} ({gptkern.info()['isa']})"), flush=True)
    for name, turn in map(str.split, sys.stdin):
        print(jobs.rate(runtime, known[name].in_round(int(turn))), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
