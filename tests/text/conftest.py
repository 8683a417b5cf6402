import functools
import shutil

import pytest
from tokenizer_kinds import train

from gptkern import Config


@pytest.fixture(scope="session")
def saved(need, write_checkpoint):
    """The folder of a model with a tokenizer of the given kind."""

    @functools.cache
    def save(kind):
        tokenizer = train(kind, need("tokenizers"), need("transformers"))
        config = Config(len(tokenizer), 128, 32, 2, 1, qkv_bias=True)
        folder = write_checkpoint(config, tokenizer=False)
        tokenizer.save_pretrained(folder)
        return folder

    return save


@pytest.fixture
def copied(saved, tmp_path):
    return lambda kind: shutil.copytree(saved(kind), tmp_path / kind)


@pytest.fixture(scope="session")
def their_tokenizer(need):
    return need("transformers").AutoTokenizer.from_pretrained
