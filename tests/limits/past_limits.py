"""Goes just past one limit, and prints the refusal: python past_limits.py NAME LIMIT CHECKPOINT."""

import gzip
import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np

from gptkern import GPT2, CheckpointError, Config, Trainer, load_tokenizer, ops
from gptkern._tools.main import main

MEMORY_CAP = 3 * 2**29  # beyond what the imports took; a pipe must be read up to its limit
SECONDS_CAP = 60  # of processor time
CASES = {}


def past(row):
    """Registers a way past the limit in the row of docs/limits.md that begins so."""

    def register(function):
        CASES[function.__name__] = row
        return function

    return register


def command(line):
    main([*line.split(), f"--model={MODEL}"])


def table(content, options="", name="t.csv"):
    Path(name).write_text(content)
    command(f"surprisal {name} {options}")


def sparse(name, size, start=b""):
    with open(name, "wb") as file:
        file.write(start)
        file.truncate(size)


def endless_input():
    sys.stdin = open("/dev/zero")  # noqa: SIM115 - the command reads it


def sheet(rows):
    """A workbook with the given XML for its rows, which openpyxl itself would not write."""
    import openpyxl

    openpyxl.Workbook().save("empty.xlsx")
    with zipfile.ZipFile("empty.xlsx") as empty, zipfile.ZipFile("t.xlsx", "w") as full:
        for name in empty.namelist():
            data = f"<sheetData>{rows}</sheetData>"
            full.writestr(
                name,
                re.sub("<sheetData ?/>|<sheetData></sheetData>", data, empty.read(name).decode()),
            )


def corpus_error(line):
    Path("c.jsonl").write_text(f'{{"text": "fine"}}\n{line}\n')
    command("corpus c.jsonl -o out")


@past("Layers")
def layers(limit):
    GPT2.random(Config(8, 8, 1, 1, limit + 1))


@past("Layers")
def claimed_layers(_):
    config = Path(shutil.copytree(MODEL, "model"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"n_layer": 10**9}))
    GPT2.from_pretrained("model")


@past("Any other size")
def vocabulary(limit):
    GPT2.random(Config(limit + 1, 8, 1, 1, 1))


@past("A model's weights")
def weights(_):
    GPT2.random(Config(emb_dim=2**20, n_heads=1))


@past("Training's weights")
def training(_):
    Trainer(Config(emb_dim=2**20, n_heads=1))


@past("Ids in a row given")
def training_row(_):
    Trainer(MODEL).step([[1] * 33], [[1] * 33])


@past("Classes of a new head")
def training_classes(limit):
    Trainer(MODEL, n_classes=limit + 1)


@past("An array of results")
def product(_):
    ops.matmul(np.ones((2**16, 1)), np.ones((1, 2**16)))


@past("Tokens in a row")
def context(_):
    model = GPT2.from_pretrained(MODEL)
    model([0] * (model.config.context_length + 1))


@past("Beams")
def beams(limit):
    GPT2.from_pretrained(MODEL).generate("a", num_beams=limit + 1)


@past("Samples of one prompt")
def samples(limit):
    command(f"generate a --temperature=1 --samples={limit + 1}")


@past("Size of `length_penalty`")
def length_penalty(limit):
    GPT2.from_pretrained(MODEL).generate("a", num_beams=2, length_penalty=limit + 1)


@past("Threads")
def threads(limit):
    command(f"next a --threads={limit + 1}")


@past("Rows of an int8")
def int8_rows(limit):
    ops.pack(np.ones((limit + 1, 1)), "int8")


@past("White-space")
def spaces(limit):
    load_tokenizer(MODEL).encode(" " * (limit + 1))


@past("Tokens in `plots")
def lens(limit):
    from gptkern import plots

    model = GPT2.from_pretrained(MODEL)
    plots.logit_lens(model, model.inspect([1]), last=limit + 1)


@past("A checkpoint's settings")
def settings(limit):
    sparse("tokenizer.json", limit + 1)
    load_tokenizer("tokenizer.json")


@past("The header of a safetensors")
def header(limit):
    sparse("m.safetensors", limit + 9, (limit + 1).to_bytes(8, "little") + b"{")
    GPT2.from_pretrained("m.safetensors")


@past("Standard input")
def prompt(_):
    endless_input()
    command("score -")


@past("The input of")
def text_file(limit):
    sparse("t.txt", limit + 1)
    command("surprisal t.txt")


@past("The input of")
def text_pipe(_):
    endless_input()
    command("perplexity -")


@past("The input of")
def packed_file(limit):
    Path("t.txt.gz").write_bytes(gzip.compress(bytes(limit // 256)) * 257)
    command("perplexity t.txt.gz")


@past("The input of")
def repeating_parquet(limit):
    import pyarrow.parquet

    texts = pyarrow.DictionaryArray.from_arrays([0] * 4097, ["a" * (limit // 4096)])
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), "t.parquet", store_schema=False)
    command("perplexity t.parquet")


@past("Files in a folder")
def files(limit):
    Path("a").touch()
    os.listdir = lambda _: ["a"] * (limit + 1)  # real ones would take a minute to make
    command("perplexity .")


@past("Classes in a confusion")
def confused_classes(limit):
    Trainer(MODEL, labels=["0", "1"]).model().save("sorter")
    Path("t.csv").write_text("kind,text\n" + "".join(f"{n},a\n" for n in range(limit + 1)))
    main(["classify", "t.csv", "--label=kind", "--model=sorter", "--plot=m.png"])


@past("A workbook, unpacked")
def unpacked(limit):
    with zipfile.ZipFile("t.xlsx", "w") as archive:
        archive.writestr("sheet.xml", "")
        archive.getinfo("sheet.xml").file_size = limit + 1
    command("surprisal t.xlsx")


@past("Lines of a table")
def lines(limit):
    table("a\n" * (limit + 1))


@past("Columns of a table")
def columns(limit):
    table("text" + ",a" * limit)


@past("Columns of a table")
def result_columns(limit):
    table("text" + ",a" * (limit - 1) + "\nword", "-o out.xlsx")


@past("Cells of a table")
def short_rows(limit):
    table("text" + "\ta" * 9999 + "\nword" * (limit // 10_000 + 1), "--column=text", "t.tsv")


@past("Cells of a table")
def json_keys(limit):
    table("".join(f'{{"{n % 10_000}": 1}}\n' for n in range(limit // 10_000 + 1)), name="t.jsonl")


@past("Cells of a table")
def separators(limit):
    table("," * (limit + 1))


@past("Cells for each value")
def differing_keys(limit):
    table("".join(f'{{"{n % (limit + 1)}": 1}}\n' for n in range(20_000)), name="t.jsonl")


@past("Combining marks")
def marks(limit):
    table("a" + "\u0301" * (limit + 1), name="t.txt")


@past("Cells of a sheet")
def gaps(limit):
    sheet(
        "".join(
            f'<row r="{n + 1}"><c r="XFD{n + 1}"><v>1</v></c></row>'
            for n in range(limit // 16_384 + 1)
        )
    )
    command("surprisal t.xlsx")


@past("Rows of a sheet")
def sheet_rows(limit):
    sheet(f'<row r="{limit + 1}"><c r="A{limit + 1}"><v>1</v></c></row>')
    command("surprisal t.xlsx")


@past("Rows of a sheet")
def result_rows(limit):
    table("a " * limit, "-o out.xlsx", "t.txt")  # and the header


@past("Characters in a cell")
def cell(limit):
    table("text\n" + "a" * (limit + 1), "-o out.xlsx")


@past("Words to score")
def words(limit):
    table("a " * (limit + 1), name="t.txt")


@past("Conditions in a plot")
def conditions(limit):
    table("n,text\n" + "".join(f"{n},a\n" for n in range(limit + 1)), "--by=n --plot=p.png")


@past("Words from")
def next_words(limit):
    GPT2.from_pretrained(MODEL).next_words("a", limit + 1)


@past("Beginnings of words")
def beginnings(_):
    """An untrained model finds all beginnings alike, so that few can be ruled out."""
    GPT2.random(Config(300, 8, 4, 1, 1), tokenizer=MODEL).next_words("", 1000)


@past("Characters of input")
def repeated(limit):
    table("text\n" + "a " * int((limit / 2) ** 0.5 + 1))


@past("Nesting")
def nested_cell(limit):
    table('{"a":' * (limit + 1) + "1" + "}" * (limit + 1), name="t.jsonl")


@past("Nesting")
def nested_id(limit):
    corpus_error('{"text": "a", "id": ' + "[" * (limit + 1) + "]" * (limit + 1) + "}")


@past("Digits")
def long_id(limit):
    corpus_error('{"text": "a", "id": ' + "9" * (limit + 1) + "}")


@past("A line of a corpus")
def line(limit):
    corpus_error("a" * limit)  # and its line end


@past("Rows in a step")
def batch(limit):
    command(f"train t.txt -o out --batch={limit + 1}")


@past("Turns of a conversation")
def turns(limit):
    said = [{"role": "assistant", "content": "a"}] * (limit + 1)
    Path("t.jsonl").write_text(json.dumps({"messages": said}))
    command("train t.jsonl -o out")


@past("`--vocab-size`")
def learnt_tokens(limit):
    main(["train", "t.txt", "-o", "out", "--new", f"--vocab-size={limit + 1}"])


@past("Labels")
def labels(limit):
    Path("t.csv").write_text("text,kind\n" + "".join(f"a,k{n}\n" for n in range(limit + 1)))
    command("train t.csv -o out --label=kind")


@past("`--part-bytes`")
def part(limit):
    command(f"corpus c.jsonl -o out --part-bytes={limit + 1}")


@past("A corpus job's manifest")
def manifest(limit):
    sparse("manifest.json", limit + 1)
    main(["filter", ".", "-o-"])


@past("The window of a zstd")
def window(limit):
    exponent = limit.bit_length() - 10  # of twice the limit, as a frame's header stores it
    Path("c.zst").write_bytes(b"\x28\xb5\x2f\xfd\0" + bytes([exponent << 3]) + b"\1\0\0")
    command("corpus c.zst -o out")


if __name__ == "__main__":
    import resource  # here, since Windows lacks it and the tests import this file

    name, limit, MODEL = sys.argv[1:]
    used = 1024 * int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    resource.setrlimit(resource.RLIMIT_DATA, (used + MEMORY_CAP,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_CAP,) * 2)
    try:
        globals()[name](int(limit))
    except (ValueError, MemoryError, CheckpointError) as error:
        sys.exit(f"{type(error).__name__}: {error}")
