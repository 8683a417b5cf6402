"""The sizes and options that define a GPT-2."""

from dataclasses import KW_ONLY, InitVar, dataclass
from functools import partial
from typing import Any

from gptkern._base import checks

__all__ = ["Config"]

_BYTES_EACH = {"float32": 4, "int16": 2, "bfloat16": 2, "int8": 1}
_MAX_SIZE = 2**31 - 1  # ids are 32-bit
_MAX_LAYERS = 10_000  # each takes time and memory, however narrow it is


@dataclass(frozen=True)
class Config:
    """Everything but the weights that decides what a model computes.

    Attributes:
        drop_rate: Has no effect: inference has no dropout, and `Trainer` has its own option.
        qkv_bias: Whether queries, keys and values have a bias.
        tie_weights: Whether the output head is the token embedding.
        hidden_dim: The width of the feed-forward layer; None is 4 * emb_dim.
        activation: "gelu_tanh", or "gelu" for the erf form.
        eps: What LayerNorm adds to the variance.
        scale_attention: Whether attention scores are divided by sqrt(head_dim).
        scale_attention_by_layer: Whether they are also divided by the layer's number, from 1.
        bias: Whether the norms and the blocks' other linear layers have biases.
        n_classes: The size of a class head that takes the place of the language head.
        head_bias: Whether the class head has a bias.
        classify_padded: Whether the class head was trained on texts padded to one length.
        bos_id: The token that starts a text; None is the tokenizer's, or else the end token.
        eos_id: The token that ends a text; None is the tokenizer's, such as "<|endoftext|>".
    """

    vocab_size: int = 50257
    context_length: int = 1024
    emb_dim: int = 768
    n_heads: int = 12
    n_layers: int = 12
    drop_rate: float = 0.1
    qkv_bias: bool = False
    tie_weights: bool = False
    _: KW_ONLY
    hidden_dim: int | None = None
    activation: str = "gelu_tanh"
    eps: float = 1e-5
    scale_attention: bool = True
    scale_attention_by_layer: bool = False
    bias: bool = True
    n_classes: int | None = None
    head_bias: bool = False
    classify_padded: bool = False
    bos_id: int | None = None
    eos_id: int | None = None
    # The checkpoint that `load_weights` read, for its tokenizer. `dataclasses.replace` passes it
    # on, but it is no field: comparisons, `asdict` and pickles leave it out.
    _source: InitVar[Any] = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_source"}

    def __post_init__(self, _source: Any) -> None:
        if _source is not None:
            object.__setattr__(self, "_source", _source)
        size = partial(checks.integer, minimum=1, maximum=_MAX_SIZE)
        self._check(size, "vocab_size", "context_length", "emb_dim", "n_heads")
        self._check(partial(size, maximum=_MAX_LAYERS), "n_layers")
        self._check(size, "hidden_dim", "n_classes", optional=True)
        token = partial(checks.integer, maximum=self.vocab_size - 1)
        self._check(token, "bos_id", "eos_id", optional=True)
        self._check(partial(checks.number, minimum=0, maximum=1), "drop_rate")
        self._check(partial(checks.number, minimum=0), "eps")
        self._check(partial(checks.choice, allowed=("gelu_tanh", "gelu")), "activation")
        self._check(checks.flag, "qkv_bias", "bias", "head_bias", "tie_weights")
        self._check(checks.flag, "scale_attention", "scale_attention_by_layer", "classify_padded")
        if self.emb_dim % self.n_heads:
            raise ValueError(f"n_heads must divide emb_dim ({self.emb_dim}), not be {self.n_heads}")
        if self.n_classes is None and (self.head_bias or self.classify_padded):
            raise ValueError("head_bias and classify_padded describe a class head: set n_classes")
        if self.n_classes is not None and self.tie_weights:
            raise ValueError("tie_weights must be False with n_classes: a class head is never tied")

    def _check(self, check: Any, *names: str, optional: bool = False) -> None:
        """Replaces fields by their checked values: NumPy's integers would overflow in counts."""
        for name in names:
            value = getattr(self, name)
            if value is not None or not optional:
                object.__setattr__(self, name, check(name, value))

    @property
    def head_dim(self) -> int:
        """The width of one attention head."""
        return self.emb_dim // self.n_heads

    @property
    def feed_forward_dim(self) -> int:
        """`hidden_dim`, or what None stands for."""
        return self.hidden_dim or 4 * self.emb_dim

    @property
    def num_parameters(self) -> int:
        """The exact count. A tied head counts once."""
        width, hidden = self.emb_dim, self.feed_forward_dim
        norm = width + self.bias * width
        attention = 4 * width**2 + self.qkv_bias * 3 * width + self.bias * width
        feed_forward = 2 * width * hidden + self.bias * (hidden + width)
        embeddings = (self.vocab_size + self.context_length) * width
        outputs = 0 if self.tie_weights else self.n_classes or self.vocab_size
        head = outputs * (width + self.head_bias)
        return embeddings + self.n_layers * (2 * norm + attention + feed_forward) + norm + head

    @property
    def estimated_parameters(self) -> int:
        """The rule of thumb: the block matrices and the embeddings."""
        embeddings = (self.vocab_size + self.context_length) * self.emb_dim
        return 12 * self.n_layers * self.emb_dim**2 + embeddings

    def num_bytes(self, dtype: str = "float32") -> int:
        """The parameters times the bytes that each takes."""
        return self.num_parameters * _BYTES_EACH[checks.dtype(dtype)]
