"""A checkpoint of any shape, for measurements that do not depend on the weights' values."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from gptkern import Config
from gptkern._checkpoints.huggingface import settings_for
from gptkern._checkpoints.shapes import tensor_shapes


def write_checkpoint(folder: Path, config: Config) -> Path:
    """Tensors of one shape share their values, which changes nothing for the reader."""
    generator = np.random.default_rng(0)
    shapes = dict(tensor_shapes(config))
    values = {
        shape: 0.2 * generator.standard_normal(shape, np.float32)
        for shape in sorted(set(shapes.values()))
    }
    folder.mkdir(exist_ok=True)
    save_file({name: values[shape] for name, shape in shapes.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(settings_for(config, {})))
    return folder
