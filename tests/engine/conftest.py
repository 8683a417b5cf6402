import pytest
from engine_tools import SMALL

from gptkern import GPT2, reference


@pytest.fixture(scope="session")
def small_weights(make_weights):
    return make_weights(SMALL)


@pytest.fixture(scope="session")
def small_oracle(small_weights):
    return reference.GPT2(SMALL, small_weights)


@pytest.fixture(scope="session")
def small_model(small_weights):
    """Loads the small model with the given dtype, device and threads."""
    return lambda **options: GPT2.from_state_dict(small_weights, config=SMALL, **options)
