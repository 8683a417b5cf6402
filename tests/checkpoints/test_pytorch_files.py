"""What reading PyTorch's pickles has to allow for in PyTorch itself."""

import zipfile
from argparse import Namespace

import numpy as np
import pytest

from gptkern import CheckpointError, load_weights


@pytest.fixture
def torch(need):
    return need("torch")


@pytest.fixture
def state(torch, make_weights, tiny_config):
    return {name: torch.tensor(tensor) for name, tensor in make_weights(tiny_config).items()}


def assert_holds(path, state):
    _, weights = load_weights(path, n_heads=3)
    assert weights.keys() == state.keys()
    assert all(np.array_equal(weights[name], state[name]) for name in state)


def test_an_archive_that_was_compressed_afterwards_gives_its_own_numbers(torch, state, tmp_path):
    torch.save(state, tmp_path / "saved.pt")
    with (
        zipfile.ZipFile(tmp_path / "saved.pt") as saved,
        zipfile.ZipFile(tmp_path / "model.pt", "w", zipfile.ZIP_DEFLATED) as compressed,
    ):
        for name in saved.namelist():
            compressed.writestr(name, saved.read(name))
    assert_holds(tmp_path / "model.pt", state)


def test_the_format_from_before_zip_files(torch, state, tmp_path):
    torch.save(state, tmp_path / "model.pt", _use_new_zipfile_serialization=False)
    assert_holds(tmp_path / "model.pt", state)


def test_what_the_caller_has_allowed_stays_allowed(torch, state, tmp_path):
    torch.save(state, tmp_path / "model.pt")
    with torch.serialization.safe_globals([Namespace]):
        before = set(torch.serialization.get_safe_globals())
        load_weights(tmp_path / "model.pt", n_heads=3)
        assert set(torch.serialization.get_safe_globals()) == before


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [3, 5])
def test_a_newer_pickle_protocol_is_not_called_damage(torch, state, tmp_path, protocol, zipped):
    content, path = {"model": state, "loss": np.float64(1.5)}, tmp_path / "model.pt"
    torch.save(content, path, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    with pytest.raises(CheckpointError, match="default pickle_protocol"):
        load_weights(path, n_heads=3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_torchscript_archive_is_not_called_damage(torch, tmp_path):
    torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2)).save(str(tmp_path / "model.pt"))
    with pytest.raises(CheckpointError, match=r"TorchScript archive.*state_dict"):
        load_weights(tmp_path / "model.pt")
