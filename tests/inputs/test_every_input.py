"""The same rows give the same result, in whatever form they come and to whichever command."""

import csv
import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gptkern
from gptkern._base.options import checked
from gptkern._tools.inputs import compression, delimited
from gptkern._tools.inputs.folders import files_in
from gptkern._tools.inputs.reader import InputOptions, Reader
from gptkern._tools.inputs.records import sources

TEXTS = ['"Go, cat," he said', "The café sat; on", "the mat.", 'a 6" hen', "The owl sang!"] * 2
ROWS = [{"kind": n % 2, "text": f"{text} {n}", "other": text} for n, text in enumerate(TEXTS)]
READER = Reader(checked(InputOptions, {}))


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def bare_csv(rows):
    csv.writer(buffer := io.StringIO()).writerows(rows)
    return buffer.getvalue().encode()


@pytest.fixture
def forms(cli):
    """Each input with its flags, and what it calls the three columns."""
    nested = [{"Meta": {"kind": r["kind"], "all": [r["text"], r["other"]]}} for r in ROWS]
    bare = [row.values() for row in ROWS]
    Path("folder/sub").mkdir(parents=True)
    for name, content in {
        "t.jsonl": json_lines(ROWS),
        "t.json": json.dumps(ROWS, indent=1).encode(),
        "t.jsonl.gz": gzip.compress(json_lines(ROWS)),
        "t.CSV.zst": compression.zstd().compress(bare_csv([ROWS[0], *bare])),
        "nested.jsonl": json_lines(nested),
        "bare.csv": bare_csv(bare),
        "bare": "".join("\t".join(map(str, row)) + "\n" for row in bare).encode(),
        "folder/a.jsonl": json_lines(ROWS[:3]),
        "folder/.hidden.jsonl": json_lines(ROWS),
        "folder/sub/_SUCCESS": b"",
        "folder/README.md": b"# About these rows",
        "folder/sub/dataset_info.json": b'{"description": "Rows"}',
    }.items():
        Path(name).write_bytes(content)
    for name, rows in ("t", ROWS), ("nested", nested), ("folder/sub/b", ROWS[3:]):
        pq.write_table(pa.Table.from_pylist(rows), f"{name}.parquet", row_group_size=4)
    plain = ["t.jsonl", "t.json", "t.jsonl.gz", "t.CSV.zst", "t.parquet", "folder"]
    return (
        dict.fromkeys(plain, ("kind", "text", "other"))
        | dict.fromkeys(
            ["nested.jsonl", "nested.parquet"], ("meta.kind", "meta.all.0", "meta.all.1")
        )
        | dict.fromkeys(["bare.csv --no-header", "bare --no-header"], ("1", "2", "3"))
    )


def weights(folder):
    return Path(folder, "model.safetensors").read_bytes()


@pytest.mark.parametrize("has_labels", [False, True])
def test_every_form_trains_to_the_same_bits(cli, forms, need, tiny_folder, has_labels):
    for n, (form, names) in enumerate(forms.items()):
        label = f"--label {names[0]}" if has_labels else ""
        cli(f"train {form} --column {names[1]} {label} --steps 2 -o {n}")
        assert weights(str(n)) == weights("0"), form
    tables = [need("pandas").DataFrame(ROWS), ROWS, iter(ROWS), pa.Table.from_pylist(ROWS)]
    options = {"model": tiny_folder, "steps": 2, "label": "kind" if has_labels else None}
    for n, table in enumerate(tables):
        gptkern.train(table, f"memory{n}", **options)
        assert weights(f"memory{n}") == weights("0")
    gptkern.train(ROWS, "both", valid=tables[0][:2].assign(text="The hen"), **options)
    assert json.loads(Path("both/run.json").read_text())["n_valid_files"] == 1


@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("perplexity {} --column {text} --json", "n_tokens"),
        ("surprisal {} --column {text} --json", "surprisal"),
        ("pairs {} --good {text} --bad {other} -o o.json", "bits_good"),
        ("cloze {} --context {other} --target {kind} --json", "bits"),
        ("classify {} --column {text} --label {kind} --model sorter -o o.json", "probability"),
        ("corpus {} --field {text} --id-field {kind} -o {n}", "loss"),
    ],
)
def test_every_command_reads_every_form(cli, forms, tiny_folder, command, result):
    gptkern.Trainer(tiny_folder, labels=["0", "1"]).model().save("sorter")
    found = []
    for n, (form, (kind, text, other)) in enumerate(forms.items()):
        out = cli(command.format(form, kind=kind, text=text, other=other, n=n)).out
        if command.startswith("corpus"):
            parts = sorted(Path(str(n)).glob("part-*"))
            rows = [json.loads(line) for part in parts for line in part.read_text().splitlines()]
            assert [int(row["id"]) for row in rows] == [row["kind"] for row in ROWS]
        else:
            rows = json.loads(Path("o.json").read_text() if "o.json" in command else out)
        values = [row[result] for row in ([rows] if isinstance(rows, dict) else rows)]
        found.append(sum(values) if command.startswith("perplexity") else values)
        assert found[-1] and found[-1] == found[0], form


def test_a_folder_of_texts_trains_as_the_list_of_its_files(cli):
    Path("texts/a").mkdir(parents=True)
    names = ["texts/a/README.txt", "texts/b", "texts/c.txt.gz"]
    for name, pack, text in zip(names, (bytes, bytes, gzip.compress), TEXTS, strict=False):
        Path(name).write_bytes(pack(text.encode() * 20))
    Path("texts/.notes").write_text("not this")
    cli(f"train {' '.join(names)} --valid {names[0]} --steps 2 -o listed")
    cli(command := "train texts --valid texts/a --steps 2 -o texts/run")
    assert weights("texts/run") == weights("listed")
    assert "finished already" in cli(command).err  # it does not take its own files for texts
    assert "its own folder" in cli("train texts -o texts", code=1).err


def test_a_corpus_may_be_a_folder_of_texts(cli):
    Path("texts").mkdir()
    for n, text in enumerate(TEXTS[:3]):
        Path(f"texts/{n}.txt").write_text(text, "utf-8")
    for n_new in (3, 0):
        assert f"3 lines in 3 parts, {n_new} of" in cli("corpus texts -o texts/scores").err
    kept = map(json.loads, cli("filter texts/scores -o -").out.splitlines())
    assert list(kept) == [{"id": f"{n}.txt", "text": text} for n, text in enumerate(TEXTS[:3])]


@pytest.mark.parametrize("name", ["c4.json.gz", "shard.gz", "rows.txt.gz"])
def test_a_corpus_in_json_lines_may_have_any_name(cli, name):
    Path(name).write_bytes(gzip.compress(json_lines(ROWS)))
    cli(f"corpus {name} -o out")
    assert cli("filter out -o -").out.encode() == json_lines(ROWS)


def test_an_earlier_releases_job_is_json_lines_whatever_its_first_line(cli):
    Path("rows").write_bytes(b"# crawled in May\n" + json_lines(ROWS))
    cli("corpus rows -o out --format jsonl")
    manifest = json.loads(Path("out/manifest.json").read_text())
    del manifest["inputs"][0]["read_as"]
    Path("out/manifest.json").write_text(json.dumps(manifest))
    Path("out/part-00000-000000.jsonl").unlink()
    assert "11 lines in 1 part, 1 of them new" in cli("corpus rows -o out").err


def test_a_fault_in_a_folder_names_its_file_and_row(cli, forms):
    Path("folder/z.csv").write_text("text,other\nThe cat,sat\nThe hen,\n")
    command = "pairs folder --good text --bad other"
    assert "row 3 of folder/z.csv: 'other' is empty" in cli(command, 1).err.replace("\\", "/")
    assert "would overwrite an input" in cli(f"{command} -o folder/z.csv", 1).err
    Path("folder/z.csv").write_text("text\nThe cat\n")
    assert "z.csv has no column 'other'" in cli(command, 1).err


@pytest.mark.parametrize("command", ["train bare -o out --column 2", "corpus bare.csv -o out"])
def test_an_unknown_column_points_to_no_header(cli, forms, command):
    assert "--no-header" in cli(command, 1).err


@pytest.mark.parametrize(
    "command",
    [
        "train t.csv -o out --column 3",
        "classify t.csv --column 3",
        "perplexity t.csv --column 3",
        "surprisal t.csv --column 3",
        "cloze t.csv --context 3",
        "pairs t.csv --good 2 --bad 3",
        "corpus t.csv -o out --field 3",
    ],
)
def test_a_label_in_the_first_row_is_not_taken_for_a_name(cli, command):
    Path("t.csv").write_text("3,2,The cat sat\n1,4,The hen sat\n3,1,The owl sang\n")
    assert "--no-header" in cli(command, 1).err


def test_a_header_may_number_its_columns(cli):
    Path("t.csv").write_text("0,1\nThe cat sat,1\nThe hen sat,0\n")  # as pandas writes it
    assert "2 examples" in cli("train t.csv --column 0 --label 1 --steps 1 --valid none -o a").err


def test_texts_in_place_of_files_and_an_empty_frame_are_explained(need):
    with pytest.raises(FileNotFoundError, match="in a table such as"):
        sources("files", TEXTS)
    with pytest.raises(ValueError, match="has no rows"):
        sources("files", need("pandas").DataFrame({"text": []}))


def test_without_a_header_no_row_is_taken_for_one(cli):
    Path("t.csv").write_text("1,2\ntext,label\n1,2\n")
    assert json.loads(cli("pairs t.csv --no-header --good 1 --bad 2 --json").out)["n_pairs"] == 3


@pytest.mark.parametrize(
    ("text", "rows", "note"),
    [
        ("1;Well, no\n2;Yes\n", [["1", "Well, no"], ["2", "Yes"]], ""),
        ("1\tWell, no\n2\tOh, yes\n", [["1", "Well, no"], ["2", "Oh, yes"]], ""),
        ('1;"2,5"\n2;"3,5"\n', [["1", "2,5"], ["2", "3,5"]], ""),
        ('1, a\n2, b\n3,"c, d"\n', [["1", "a"], ["2", "b"], ["3", "c, d"]], "space after"),
        ("1, a\n2,b\n", [["1", " a"], ["2", "b"]], ""),
    ],
)
def test_without_a_header_a_doubtful_choice_gets_a_note(text, rows, note):
    table = delimited.read("t", text, ["2"], ",", has_header=False)
    assert [row.cells for row in table.rows] == rows
    assert note in table.notes[0] if note else not table.notes


def test_without_a_header_two_separators_are_refused_until_names_tell_them_apart(cli):
    Path("t.csv").write_text(rows := "Oh, yes;2\nWell, no;3\n")
    assert "at ',' and at ';' alike" in cli("surprisal t.csv --no-header --column 1", 1).err
    table = delimited.read("t", "text;kind\n" + rows, ["text"], ",")
    assert [row.cells for row in table.rows] == [["Oh, yes", "2"], ["Well, no", "3"]]


@settings(derandomize=True, deadline=None, database=None, max_examples=80)
@given(
    st.lists(st.from_regex(r'[ab][ab ,;"\n]{0,6}', fullmatch=True), min_size=1, max_size=4),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(",;"),
)
def test_a_table_without_a_header_comes_back_as_it_was_written(texts, quoting, separator):
    rows, buffer = [[str(n), text] for n, text in enumerate(texts)], io.StringIO()
    csv.writer(buffer, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(rows)
    try:
        table = delimited.read("t", buffer.getvalue(), ["2"], ",", has_header=False)
    except ValueError as error:
        assert "alike" in str(error)
        assert all(",;".replace(separator, "") in text for text in texts)
    else:
        assert (table.columns, [row.cells for row in table.rows]) == (["1", "2"], rows)


def test_a_column_with_the_very_name_wins_over_a_nested_field():
    (source,) = sources("files", [{"a": {"b": "inner", "c.d": "deep"}, "A.B": "outer"}])
    table = READER.read(source, ["a.b", "a.c.d", "a.e"])
    assert [table.rows[0].cells[table.find(name)] for name in ("a.b", "a.c.d")] == ["outer", "deep"]
    with pytest.raises(ValueError, match=r"no column 'a\.e'"):
        table.find("a.e")


def test_lists_of_dicts_and_gaps_come_through_alike(need, tmp_path):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}]
    rows = [{"messages": turns, "n": 0.5, "s": "a"}, {"messages": turns[:1], "n": None, "s": None}]
    pq.write_table(pa.Table.from_pylist(rows), path := tmp_path / "t.parquet")
    frame = need("pandas").read_parquet(path)
    assert isinstance(frame["messages"][0], np.ndarray)
    for data in (path, rows, frame, frame.convert_dtypes()):
        table = READER.read(sources("files", data)[0], [])
        assert [dict(zip(table.columns, row.cells, strict=True)) for row in table.rows] == rows


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"train": ROWS}, "keys 'train'; pick a split"),
        ([ROWS[0], "t.csv"], "row 2: not a dict"),
        ([{"text": b"\xff"}], "row 1: 'text' is a JSON list or object"),
        ([{"body": "a"}], "`files` has the columns 'body'"),
    ],
)
def test_bad_records_are_refused(cli, tiny_folder, data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gptkern.train(data, "out", model=tiny_folder)
    assert not Path("out").exists()


@pytest.mark.parametrize("command", ["train", "corpus"])
@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("t.parquet", lambda data: data[:-30], "t.parquet is damaged, or is not Parquet"),
        ("t.parquet", lambda data: data[:4] + bytes(400) + data[404:], "at or after row 1"),
        ("t.jsonl.gz", lambda data: data[:-8], "damaged (reading stopped at line 11)"),
        ("t.CSV.zst", lambda data: data[:-9], "t.CSV.zst is cut short or damaged"),
        ("t.jsonl", gzip.compress, "t.jsonl is compressed"),
        ("t.jsonl", lambda _: Path("t.parquet").read_bytes(), "t.jsonl is Parquet"),
    ],
)
def test_a_damaged_file_is_refused_before_any_work(cli, forms, command, name, damage, message):
    Path(name).write_bytes(damage(Path(name).read_bytes()))
    assert message in cli(f"{command} {name} -o out", 1).err
    assert not Path("out").exists()


def test_parquet_names_its_extra(cli, forms, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "gptkern._tools.inputs.parquet", raising=False)
    monkeypatch.delattr("gptkern._tools.inputs.parquet", raising=False)
    for command in ("train t.parquet -o o", "corpus t.parquet -o o", "filter o -o k.parquet"):
        assert "gptkern[parquet]" in cli(command, 1).err


def test_a_long_id_from_parquet_reaches_a_workbook_whole(cli, need):
    openpyxl, ids = need("openpyxl"), [10**15 - 1, 2**60 + 1, -(2**60) - 1]
    pq.write_table(pa.table({"id": ids, "text": ["a"] * 3}), "t.parquet")
    cli("surprisal t.parquet --column text -o t.xlsx")
    written = [cell.value for cell in openpyxl.load_workbook("t.xlsx").active["A"]]
    assert written == ["id", ids[0], *map(str, ids[1:])]


def test_nanoseconds_in_parquet_need_no_pandas(cli):
    at = pa.array([1_600_000_000_123_456_789], pa.timestamp("ns"))
    pq.write_table(pa.table({"at": at}), "t.parquet")
    Path("pandas.py").write_text("raise ImportError")
    program = "from gptkern._tools.inputs.parquet import read; print(*read('t.parquet').rows[0][1])"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.strip() == "2020-09-13 12:26:40.123456789", done.stderr


def test_a_folder_leaves_out_what_programs_keep_beside_their_files(tmp_path):
    kept = ["_metadata.txt", "a.xlsx", "~a.txt"]
    for name in (*kept, "~$a.xlsx", "_metadata", "_common_metadata", "_SUCCESS", ".a.crc"):
        (tmp_path / name).touch()
    assert [Path(file).name for file in files_in([str(tmp_path)])] == kept


def test_a_result_is_packed_as_its_name_says(cli, forms):
    cli(f"{(command := 'surprisal t.jsonl --column text')} -o o.csv.gz")
    assert gzip.decompress(Path("o.csv.gz").read_bytes()).decode() == cli(command).out
    assert "only `filter` writes Parquet" in cli(f"{command} -o o.parquet", 1).err
