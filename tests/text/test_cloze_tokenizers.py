"""Cloze probabilities with tokenizers that are not of GPT-2's kind."""

import numpy as np
import pytest

from gptkern import GPT2, reference

KINDS = ["prefixed", "normalized", "split", "wordpiece", "unigram", "Llama"]


@pytest.mark.parametrize("context", ["", "it was the"])
@pytest.mark.parametrize("kind", KINDS)
def test_whole_words_follow_the_tokenizers_own_spelling(saved, their_tokenizer, kind, context):
    model, theirs = GPT2.from_pretrained(saved(kind)), their_tokenizer(saved(kind))

    def encode(text):
        start = theirs.cls_token_id if kind == "wordpiece" else theirs.bos_token_id
        return [start, *theirs.encode(text, add_special_tokens=False)]

    def ends_a_word(token):
        if kind == "wordpiece":
            return not token.startswith("##") or not token[2].isalnum()
        if token.startswith("<0x"):
            return int(token[3:5], 16) < 128 and not chr(int(token[3:5], 16)).isalnum()
        if kind in ("unigram", "Llama"):
            return not token[0].isalnum()
        first = theirs.convert_tokens_to_string([token])[0]
        return not (first.isalnum() or first == "\ufffd")

    ends = list(map(ends_a_word, theirs.convert_ids_to_tokens(range(len(theirs)))))

    def by_definition(word):
        ids, n_context = encode(f"{context} {word}".strip()), len(encode(context))
        after = reference.softmax(model(ids).astype(float))
        return (
            after[range(n_context - 1, len(ids) - 1), ids[n_context:]].prod()
            * after[-1, ends].sum()
        )

    found = dict(model.next_words(context, 5))
    others = [word for word in ("the", "and", "a", "unwinding", "024") if word not in found]
    words = [*found, *others]
    expected = list(map(by_definition, words))
    np.testing.assert_allclose(model.cloze([(context, w) for w in words]), expected, rtol=1e-3)
    np.testing.assert_allclose(list(found.values()), expected[:5], rtol=1e-3)
    assert min(found.values()) >= max(expected[5:])


@pytest.mark.parametrize("kind", ["suffix", "unmarked"])
def test_a_tokenizer_without_spaces_in_front_is_refused(saved, kind):
    model = GPT2.from_pretrained(saved(kind))
    for call in (lambda: model.cloze([("it", "was")]), lambda: model.next_words("it")):
        with pytest.raises(ValueError, match="puts the space at the front"):
            call()
