"""Peak private memory of loading GPT-2 XL's shape from a file and generating (Linux).

    python -m bench.xl_memory [--dtype float32] [--folder PARENT]

The weights are random. They take 6.2 GB in a temporary folder, and as much memory.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.random_checkpoint import write_checkpoint
from bench.sections.new_process import peak_private_bytes
from gptkern import Config

XL = Config(emb_dim=1600, n_heads=25, n_layers=48, qkv_bias=True, tie_weights=True)
TARGET = 1.3

_LOAD_AND_GENERATE = """
import sys
from gptkern import GPT2
model = GPT2.from_pretrained(sys.argv[1], dtype=sys.argv[2])
assert len(model.generate_ids([range(16)], 100, stop_at_eos=False)[0]) == 100
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--dtype", default="float32", choices=["float32", "int16", "bfloat16", "int8"]
    )
    parser.add_argument("--folder", help="where to put the temporary checkpoint")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        write_checkpoint(Path(folder), XL)
        command = [sys.executable, "-c", _LOAD_AND_GENERATE, folder, options.dtype]
        with subprocess.Popen(command) as process:
            peak = peak_private_bytes(process)
    weights = XL.num_bytes(options.dtype)
    print(
        f"{options.dtype}: weights {weights / 1e6:,.0f} MB, peak RssAnon {peak / 1e6:,.0f} MB, "
        f"{peak / weights:.2f} times the weights (target: at most {TARGET})"
    )


if __name__ == "__main__":
    main()
