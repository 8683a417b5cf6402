"""Draws a layer's attention and the logit lens into the current folder. Needs gptkern[plots].

The logit lens shows what the model would predict if it stopped after each block.
"""

from gptkern import GPT2, plots

model = GPT2.from_pretrained()
trace = model.inspect(model.tokenizer.encode("When Mary and John went out, John gave a drink to"))

plots.attention(trace, layer=4).savefig("attention.png")
plots.logit_lens(model, trace).savefig("logit-lens.png")
print("Wrote attention.png and logit-lens.png")
