"""An untrained model writes gibberish, and its loss is that of a blind guess.

The loss is minus the logarithm of the probability given to the right token, averaged over a text.
The perplexity is its exponential: a blind guess among that many tokens would be as hard.
"""

import math

from gptkern import GPT2, Config

PROMPT = "Every effort moves you"
TEXT = "The weather was cold and wet, so we stayed at home and read until it was time for dinner."

config = Config()
print(f"a blind guess among {config.vocab_size:,} tokens: loss {math.log(config.vocab_size):.2f}")

for name, model in [("untrained", GPT2.random(config)), ("trained", GPT2.from_pretrained())]:
    score = model.score(TEXT)
    print(f"\n{name}: loss {score.loss:.2f}, perplexity {score.perplexity:,.0f}")
    print(repr(PROMPT + model.generate(PROMPT, 12)))
