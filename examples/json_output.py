"""Makes the model write JSON that always parses, and fits a schema. Needs `pip install llguidance`.

llguidance follows the text through the schema's grammar, and says which tokens may come next.
`process` bans all the others.
"""

import json

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from gptkern import GPT2

PROMPT = """The painter Frida Kahlo lived to be 47.
{"name": "Frida Kahlo", "job": "painter", "age": 47}
The mathematician Ada Lovelace lived to be 36.
"""
# Every value has a longest form, so the text ends before `max_new_tokens` can cut it short.
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "pattern": "^[A-Z][A-Za-z ]{1,20}$"},
        "job": {"enum": ["painter", "mathematician", "sailor"]},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
    },
    "required": ["name", "job", "age"],
    "additionalProperties": False,
}
SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}

model = GPT2.from_pretrained()
prompt = model.tokenizer.encode(PROMPT)


class Vocabulary:
    """What llguidance asks of a tokenizer."""

    tokens = tuple(map(model.tokenizer.token_bytes, range(model.tokenizer.vocab_size)))
    eos_token_id = bos_token_id = model.tokenizer.eot_id
    special_token_ids = (eos_token_id,)
    __call__ = model.tokenizer.encode


start = LLMatcher(
    LLTokenizer(TokenizerWrapper(Vocabulary())), LLMatcher.grammar_from_json_schema(SCHEMA, SPACING)
)


def follow_schema(ids: list[int], logits: np.ndarray) -> np.ndarray:
    """It keeps no state, so it serves any number of samples or beams at once."""
    matcher = start.deep_copy()
    matcher.consume_tokens(ids[len(prompt) :])
    allowed = np.frombuffer(matcher.compute_logit_bias(), np.uint8) > 0
    return np.where(allowed, logits, -np.inf)


for text in model.generate(PROMPT, 100, temperature=0.8, n=3, seed=0, process=follow_schema):
    print(json.loads(text))
