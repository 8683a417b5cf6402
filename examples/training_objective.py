"""What training asks of the model on one sentence: to predict each token from those before it.

A rank of 1 is the model's first choice. Bits are minus the base-2 logarithm of the probability that
it gave the right token, and nats the same with the natural logarithm.
"""

from gptkern import GPT2, windows

SENTENCE = "The quick brown fox jumps over the lazy dog"

model = GPT2.from_pretrained()
ids = model.tokenizer.encode(SENTENCE)

(inputs,), (targets,) = windows(ids, context_length=len(ids) - 1)
print(f"inputs  {inputs.tolist()}\ntargets {targets.tolist()}  (the inputs, shifted by one)\n")

score = model.score(SENTENCE, bos=False)
print(f"{'context':>42}  {'target':9} {'rank':>5} {'bits':>6}")
for position, token in enumerate(score.tokens):
    context = model.tokenizer.decode(inputs[: position + 1])
    print(f"{context!r:>42}  {token!r:9} {score.ranks[position]:5} {score.bits[position]:6.2f}")
print(f"\nTraining lowers their mean, the loss: {score.bits.mean():.2f} bits.")
print(f"It is usually given in nats: {score.loss:.2f}.\n")

context = model.tokenizer.decode(inputs)
print(f"The top 16 after {context!r}:")
for candidate in model.next_tokens(context, k=16):
    mark = "  <- the target" if candidate.id == targets[-1] else ""
    print(f"{candidate.token!r:>12} {candidate.probability:6.1%}{mark}")
