"""A dialogue in one session: each turn runs only its own tokens, however long the past has grown.

Models tuned for dialogue, such as DialoGPT, end every turn with end-of-text; for one of those, set
MODEL and make both LABELS empty. Plain GPT-2 saw that token only between unrelated documents, so it
needs the labels to answer at all, and pays little heed to the question.
"""

import math

from gptkern import GPT2

MODEL, LABELS = "openai-community/gpt2", ("Q: ", "A:")
LINES = ["Hello! How are you?", "Where do you live?", "What do you like to do there?"]

model = GPT2.from_pretrained(MODEL)
end_of_text = model.tokenizer.eot_id
one_line = {id_: -math.inf for text in ("\n", "\n\n") for id_ in model.tokenizer.encode(text)}
session = model.session(keep=512)  # when the context is full, go on from its last 512 tokens

for line in LINES:
    # As an id, end-of-text needs no allow_special, so nothing in a line can end its turn early.
    session.feed(LABELS[0] + line)
    session.feed(end_of_text)
    session.feed(LABELS[1])
    reply = session.generate(30, stop=[".", "?"], logit_bias=one_line, repetition_penalty=1.2)
    session.feed(end_of_text)  # a session keeps the reply's text, and not what ended it
    print(f"{LABELS[0]}{line}\n{LABELS[1]}{reply}")

print(f"\nThe session holds {len(session.ids)} tokens:\n{model.tokenizer.decode(session.ids)}")
