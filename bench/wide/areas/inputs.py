"""Reading a user's data: each format beside plain JSON Lines, and a classifier's report."""

import gzip
import io
import json
import subprocess
import sys
from contextlib import redirect_stderr
from pathlib import Path

from bench.commands.growth import TINY
from bench.random_checkpoint import write_byte_tokenizer, write_checkpoint
from bench.wide import Call, Case, rows
from gptkern import Trainer
from gptkern._base.options import checked
from gptkern._tools.inputs.reader import InputOptions, Reader
from gptkern._tools.inputs.records import sources

PLAIN = "JSON Lines"


def _records(case: Case, count: int) -> list[dict[str, object]]:
    texts = enumerate(case.sentences(count))
    return [{"id": n, "text": f"{n} {text}", "meta": {"kind": n % 2}} for n, text in texts]


def _write(path: Path, records: list[dict[str, object]]) -> Path:
    lines = "".join(json.dumps(record) + "\n" for record in records).encode()
    if path.suffix == ".parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif path.suffix == ".csv":
        path.write_text("".join(f'{one["id"]},"{one["text"]}"\n' for one in records))
    else:
        path.write_bytes(gzip.compress(lines) if path.suffix == ".gz" else lines)
    return path


# Each way in may cost a quarter more than the plainest.
@rows(
    "read {1:,} rows: {0}",
    ("jsonl.gz", 100),
    *((form, 5000) for form in ("jsonl.gz", "parquet", "csv", "nested", "folder", "records")),
    against=PLAIN,
    lead=1 / 1.25,
)
def reading(case: Case, size: tuple[str, int]) -> Call:
    form, folder, records = (
        size[0] if case.ours else "jsonl",
        case.folder(),
        _records(case, size[1]),
    )
    reader = Reader(checked(InputOptions, {"no_header": form == "csv"}))
    wanted = [{"csv": "2", "nested": "meta.kind"}.get(form, "text")]
    if form == "folder":
        for first in range(0, len(records), 500):
            _write(folder / f"{first:05}.jsonl", records[first : first + 500])
    name = "t.jsonl" if form == "nested" else f"t.{form}"
    data = {"folder": folder, "records": records}.get(form) or _write(folder / name, records)
    return lambda: len(reader.read(sources("files", data)[0], wanted).rows)


@rows("`corpus` on {:,} documents in Parquet", 40, against=PLAIN, lead=0.95)
def parquet_corpus(case: Case, count: int) -> Call:
    """Without the start of a process, which a job of hours does not feel."""
    from gptkern._tools.main import commands

    file = _write(case.folder() / ("t.parquet" if case.ours else "t.jsonl"), _records(case, count))
    line = ["corpus", str(file), f"--model={case.source}", f"--threads={case.threads}", "-o"]

    def score() -> None:
        with redirect_stderr(io.StringIO()):
            commands.main([*line, str(case.folder())], standalone_mode=False)

    return score


@rows("`classify --label` on {:,} rows", 2000, against="no report", lead=1 / 1.25)
def report(case: Case, count: int) -> Call:
    """On a tiny model, so that the engine does not hide the report's cost."""
    folder = case.folder()
    write_byte_tokenizer(write_checkpoint(folder / "tiny", TINY))
    Trainer(folder / "tiny", labels=["0", "1"]).model().save(folder / "sorter")
    file = _write(folder / "t.jsonl", _records(case, count))
    flags = ["--label=meta.kind", "--probabilities"] if case.ours else []
    line = ["classify", file, "--model", folder / "sorter", "-o", folder / "out.csv", *flags]
    command = [sys.executable, "-m", "gptkern", *map(str, line), f"--threads={case.threads}"]
    return lambda: subprocess.run(command, check=True, capture_output=True).stdout
