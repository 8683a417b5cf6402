"""Each command against a new Python that makes the same call, and reads and writes no table.

One sentence on a tiny model shows what a command adds to start-up, and many on the model the rest.
"""

import json
from dataclasses import replace

from bench.wide import TINY, Call, Case, rows
from gptkern import GPT2

_START = """
import json, sys, gptkern
source, threads, out, (texts, text, blanks) = *sys.argv[1:4], json.loads(sys.argv[4])
load = lambda: gptkern.GPT2.from_pretrained(source, threads=int(threads))
"""
# The command's arguments, and the call.
COMMANDS = {
    "generate": ("It -n {n} --ignore-eos", "load().generate('It', len(texts), stop_at_eos=False)"),
    "score": ("{text}", "load().score(text)"),
    "perplexity": ("{table} --column=text", "load().perplexity(texts)"),
    "surprisal": ("{table} --column=text -o {out}.csv", "load().word_surprisal(texts)"),
    "pairs": (
        "{table} --good=text --bad=context",
        "load().score([s for t, (c, _) in zip(texts, blanks) for s in (t, c)])",
    ),
    "cloze": ("{table} --context=context --target=word", "load().cloze(blanks)"),
    # A job must know its weights again, so both sides hash them.
    "corpus": (
        "{table} -o {out}",
        "import hashlib, numpy; load().perplexity(texts); "
        "hashlib.sha256(numpy.memmap(sys.argv[6], mode='r'))",
    ),
    "next": ("{text}", "load().next_tokens(text)"),
    "classify": ("{table} --column=text", "load().classify(texts)"),
    "info": ("", "gptkern.info(), gptkern.load_config(source)"),
    "convert": ("{source} {out}", "gptkern.convert(source, out)"),
    "train": (
        "{table} --column=text -o {out} --steps=1 --context=8",
        "gptkern.train(sys.argv[5], out, model=source, column='text', steps=1, context=8, "
        "threads=int(threads))",
    ),
}


def _command(case: Case, size: tuple[str, int]) -> Call:
    (name, count), folder = size, case.folder()
    case = case.on(TINY if count == 1 else None)
    if name == "classify":
        model = GPT2.random(replace(TINY, n_classes=2), tokenizer=case.tokenizer)
        case = replace(case, source=str(model.save(case.folder())))
    texts = case.sentences(8 if name == "train" else count)
    blanks, table = [text[:-1].rsplit(" ", 1) for text in texts], folder / "input.jsonl"
    cells = zip(texts, blanks, strict=True)
    lines = (json.dumps({"text": t, "context": c, "word": w}) + "\n" for t, (c, w) in cells)
    table.write_text("".join(lines))
    values = {"n": count, "text": " ".join(texts), "table": table, "source": case.source}
    arguments, call = COMMANDS[name]

    def run() -> None:
        out = case.folder() / "out"
        if case.ours:
            line = [word.format(out=out, **values) for word in arguments.split()]
            line += [f"--model={case.source}", f"--threads={case.threads}"] * (name != "convert")
            case.python("-m", "gptkern", name, *line)()
        else:
            given = json.dumps([texts, values["text"], blanks])
            more = given, table, case.file("model.safetensors")
            case.python("-c", _START + call, case.source, case.threads, out, *more)()

    return run


_RULES = {"against": "the Python call", "warm_up": False}
small = rows("gptkern {}, tiny", *((name, 1) for name in COMMANDS), lead=0.8, **_RULES)(_command)
_LARGE = [(name, 16 if name == "pairs" else 32) for name in list(COMMANDS)[:7]]
large = rows("gptkern {}, {} sentences or new tokens", *_LARGE, lead=0.85, **_RULES)(_command)
