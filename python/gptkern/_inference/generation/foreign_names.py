"""Errors for options that other libraries have, which say what to write here."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

# What to write here for names that people know from transformers and from APIs.
_FOREIGN_NAMES = {
    "do_sample": "a temperature above 0, such as temperature=1.0, samples; the default is greedy",
    "max_length": "write max_new_tokens, which does not count the prompt",
    "max_tokens": "write max_new_tokens",
    "min_length": "write min_new_tokens, which does not count the prompt",
    "num_return_sequences": "write n",
    "stop_strings": "write stop",
    "sequence_bias": "write logit_bias={id: number}",
    "bad_words_ids": "ban a token with logit_bias={id: float('-inf')}",
    "suppress_tokens": "ban a token with logit_bias={id: float('-inf')}",
    "output_scores": "write details=True",
    "return_dict_in_generate": "write details=True",
    "early_stopping": "beams always stop as with transformers' default; leave it out",
    "pad_token_id": "nothing is padded here; leave it out",
    "attention_mask": "nothing is padded here: rows may have any lengths; leave it out",
    "eos_token_id": "write stop_at_eos=False to go on past end-of-text, or stop= to end at a text",
    "input_ids": "generate_ids takes rows of ids, as its first argument",
}


def explain_foreign_names(
    method: Callable[_Parameters, _Result],
) -> Callable[_Parameters, _Result]:
    @functools.wraps(method)
    def explaining(*arguments: _Parameters.args, **options: _Parameters.kwargs) -> _Result:
        for name in options:
            if name in _FOREIGN_NAMES:
                raise TypeError(f"{method.__name__} has no option {name}: {_FOREIGN_NAMES[name]}")
            if method.__name__ == "stream" and name in ("n", "num_beams", "details"):
                raise TypeError(f"stream gives one text as it is made; for {name}, use generate")
        return method(*arguments, **options)

    return explaining
