"""What a `GPT2` holds."""

from gptkern._checkpoints.checkpoint import Checkpoint, Origin
from gptkern._runtime.network import Network
from gptkern._text.codec import TextCodec
from gptkern.config import Config
from gptkern.tokenizer import Tokenizer


class LoadedModel:
    """The state of a `GPT2`, without its methods."""

    def __init__(
        self,
        checkpoint: Checkpoint | None = None,
        dtype: str = "float32",
        device: str = "cpu",
        threads: int = 1,
        /,
    ) -> None:
        if not isinstance(checkpoint, Checkpoint):
            raise TypeError("use GPT2.from_pretrained, GPT2.from_state_dict or GPT2.random")
        self._codec = TextCodec(checkpoint.config, checkpoint.tokenizer)
        self._network = Network.load(checkpoint, dtype, device, threads)
        self._origin = checkpoint.origin

    @property
    def config(self) -> Config:
        """Its sizes and options."""
        return self._network.config

    @property
    def tokenizer(self) -> Tokenizer:
        """Built, and downloaded if need be, when first asked for."""
        return self._codec.tokenizer

    @property
    def dtype(self) -> str:
        """The precision of its weights."""
        return self._network.dtype

    @property
    def device(self) -> str:
        """Where it runs."""
        return self._network.device

    @property
    def threads(self) -> int:
        """How many threads a call runs on."""
        return self._network.threads


def parts(model: LoadedModel) -> tuple[Network, TextCodec]:
    """What the package's functions take, for code that is handed a whole model."""
    return model._network, model._codec


def origin(model: LoadedModel) -> Origin:
    """Where its weights came from."""
    return model._origin
