import csv
import datetime
import io
import json
import random
import subprocess
import sys
import unicodedata

import openpyxl
import pytest

from gptkern._tools.cli.model_flags import ModelSource

MEASURES = ["word", "n_tokens", "surprisal", "surprisal_uncorrected", "entropy_bits"]
FIRST, SECOND = "The cat sat on the mat.", "A café, he said"
SHEET = f'item,condition,sentence\n007,NA,{FIRST}\n2,TRUE,"{SECOND}"\n'


@pytest.fixture
def surprisal(run_cli, tiny_folder, tmp_path):
    def run(content, *options, name="stimuli.csv"):
        (tmp_path / name).write_bytes(content.encode())
        return run_cli("surprisal", tmp_path / name, "--model", tiny_folder, *options)

    return run


def rows_of(done):
    assert done.code == 0, done.err
    return list(csv.DictReader(io.StringIO(done.out)))


def column(rows, name, kind=str):
    return [kind(row[name]) for row in rows]


def assert_scores(rows, model, texts):
    expected = [
        (t, w, word)
        for t, words in enumerate(model.word_surprisal(texts), 1)
        for w, word in enumerate(words, 1)
    ]
    assert len(rows) == len(expected)
    for row, (t, w, word) in zip(rows, expected, strict=True):
        assert (int(row["text_index"]), int(row["word_index"]), row["word"]) == (t, w, word.word)
        for name in MEASURES[1:]:
            assert float(row[name]) == pytest.approx(getattr(word, name), abs=1e-6)


def test_a_sentence_a_row(surprisal, tiny_model):
    done = surprisal(SHEET, "--column", " Sentence ")
    rows = rows_of(done)
    assert list(rows[0]) == ["item", "condition", "sentence", "text_index", "word_index", *MEASURES]
    assert_scores(rows, tiny_model, [FIRST, SECOND])
    assert list(rows[0].values())[:3] == ["007", "NA", FIRST]
    assert done.err == "2 texts from 2 rows\n"


def test_a_spreadsheets_file_gives_the_clean_files_result(surprisal):
    messy = (
        f"\ufeffPilot;;\r\n;;\r\nitem ;condition; sentence\r\n007;NA;{FIRST}\r\n\r\n2;TRUE;{SECOND}"
    )
    done = surprisal(messy)
    assert done.out == surprisal(SHEET).out
    assert "the header is row 3" in done.err


def test_separate_accents_score_like_composed_ones(surprisal, tiny_model):
    assert_scores(
        rows_of(surprisal(unicodedata.normalize("NFD", SHEET))), tiny_model, [FIRST, SECOND]
    )


def test_plain_text_is_a_text_a_line(run_cli, tiny_folder, tiny_model):
    rows = rows_of(
        run_cli("surprisal", "-", "--model", tiny_folder, stdin=f"{FIRST}\n\n{SECOND}\n")
    )
    assert list(rows[0]) == ["text_index", "word_index", *MEASURES]
    assert_scores(rows, tiny_model, [FIRST, SECOND])


def test_a_table_may_come_from_standard_input(run_cli, tiny_folder, surprisal):
    for options in (["--column", "sentence"], ["--format", "csv"]):
        done = run_cli("surprisal", "-", "--model", tiny_folder, *options, stdin=SHEET)
        assert done.out == surprisal(SHEET).out


REGIONS = 'end,item,start,middle\nthe mat.,1,The cat,sat on\nhe said,2,"A café,",\n'
REGION_OPTIONS = ["--column", "start", "--column", "middle", "--column", "end"]


def test_region_columns_make_one_sentence(surprisal, tiny_model):
    rows = rows_of(surprisal(REGIONS, *REGION_OPTIONS))
    assert_scores(rows, tiny_model, [FIRST, SECOND])
    assert column(rows, "region")[:6] == ["start", "start", "middle", "middle", "end", "end"]


def test_per_region_sums_each_cell(surprisal, tiny_model):
    rows = rows_of(surprisal(REGIONS, *REGION_OPTIONS, "--per", "region"))
    assert column(rows, "word") == ["The cat", "sat on", "the mat.", "A café,", "", "he said"]
    assert column(rows, "word_index") == ["1", "3", "5", "1", "", "3"]
    sat, on = tiny_model.word_surprisal(FIRST)[2:4]
    assert [float(rows[1][name]) for name in MEASURES[1:]] == pytest.approx(
        [
            sat.n_tokens + on.n_tokens,
            sat.surprisal + on.surprisal,
            sat.surprisal_uncorrected + on.surprisal_uncorrected,
            sat.entropy_bits,
        ]
    )
    assert (rows[4]["n_tokens"], rows[4]["surprisal"]) == ("0", "")


def word_rows(texts):
    return [
        f"{subject}\t{item}\t{zone}\t{word}"
        for subject in ("s1", "s2")
        for item, text in enumerate(texts, 1)
        for zone, word in enumerate(text.split(), 1)
    ]


def word_table(rows):
    return "\n".join(["subject\titem\tzone\tWord", *rows])


def test_a_word_a_row(surprisal, tiny_model):
    texts = [FIRST, 'NA null " TRUE 007 "']
    done = surprisal(word_table(word_rows(texts)), "--group=subject", "--group=item", name="w.tsv")
    rows = rows_of(done)
    assert_scores(rows, tiny_model, texts * 2)
    assert column(rows, "input_Word") == column(rows, "word")
    assert "4 texts from 24 rows" in done.err


def test_order_sorts_shuffled_rows_as_numbers(surprisal, tiny_model):
    text = f"{FIRST} {SECOND} {FIRST}"
    shuffled = word_rows([text])
    random.Random(0).shuffle(shuffled)
    done = surprisal(word_table(shuffled), "--column=word", "--group=subject", "--order=zone")
    assert_scores(rows_of(done), tiny_model, [text] * 2)


def test_a_row_without_words_keeps_its_place(surprisal):
    done = surprisal("item,word\n1,The\n1,\n1,cat\n", "--group=item")
    assert column(rows_of(done), "word_index") == ["1", "", "2"]
    assert "1 row without words, the first being row 3" in done.err


def test_words_without_a_group_get_a_hint(surprisal):
    assert "--group" in surprisal("item,word\n1,The\n1,cat\n").err


@pytest.mark.parametrize(
    ("rows", "finding"),
    [
        ("1,1,It\n1,2,didn\u2019t", "1 row with curly quotes"),
        ("1,1,It\n1,2,co\xadop\n1,3,\u200bis", "2 rows with an invisible character"),
        ("1,1,It\n1,3,a\n1,4,cat", "1 row after a gap in 'zone'"),
    ],
)
def test_what_is_probably_a_mistake_is_pointed_out(surprisal, rows, finding):
    done = surprisal(f"item,zone,word\n{rows}\n", "--column=word", "--group=item", "--order=zone")
    _, found = done.err.splitlines()
    assert done.code == 0
    assert found.startswith(finding)
    assert found.endswith("the first being row 3")


def test_two_lone_quotes_are_pointed_out_once(surprisal):
    done = surprisal('item,zone,word\n1,1,It\n1,2,"\n1,3,Go\n1,4,"\n', "--column=word")
    assert done.err.count("1 row with a line break") == 1


def test_a_header_that_comes_again_is_pointed_out(surprisal):
    done = surprisal("item,sentence\n1,The cat\nitem,sentence\n2,A dog\n", "--column=sentence")
    assert "1 row like the header, the first being row 3" in done.err


def test_quotes_that_may_have_been_speech_are_pointed_out(surprisal):
    done = surprisal('item\tword\n1\the\n1\t"Well,"\n', "--group=item", name="words.tsv")
    assert "first in row 3, are read as a spreadsheet's quoting" in done.err


def test_a_number_cell_is_pointed_out(run_cli, tiny_folder, tmp_path):
    book = openpyxl.Workbook()
    for row in (["item", "word"], [1, "costs"], [1, 2.5]):
        book.active.append(row)
    book.save(path := tmp_path / "words.xlsx")
    done = run_cli("surprisal", path, "--column=word", "--group=item", "--model", tiny_folder)
    assert "1 row with a number cell" in done.err


def test_an_order_that_counts_in_tens_has_no_gaps(surprisal):
    done = surprisal("item,zone,word\n1,10,The\n1,20,cat\n", "--group=item", "--order=zone")
    assert done.err.endswith("1 text from 2 rows\n")


def test_a_table_named_like_plain_text_gets_a_hint(surprisal):
    assert "name a --column" in surprisal("item\tsentence\n1\tThe cat\n", name="sheet.txt").err


@pytest.mark.parametrize("form", ["--per=word", "--shade"])
def test_output_piped_into_head_is_a_quiet_exit(tiny_folder, tmp_path, form):
    (path := tmp_path / "lines.txt").write_text(f"{FIRST}\n" * 5000)
    command = [sys.executable, "-m", "gptkern", "surprisal", path, form, "--model", tiny_folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b"5,000 texts from 5,000 rows\n"
    assert process.returncode == 0


def test_clashing_names_all_survive(surprisal):
    header = "word,input_word,Surprisal,x,x"
    rows = rows_of(surprisal(f"{header}\nThe,b,c,d,e\n", "--column=word"))
    names = ["input_word_2", "input_word", "input_Surprisal", "x", "input_x"]
    assert list(rows[0].items())[:5] == list(zip(names, ["The", *"bcde"], strict=True))


@pytest.mark.parametrize("content", ["", "item,sentence\n"])
def test_a_table_without_rows_gives_only_a_header(surprisal, content):
    done = surprisal(content)
    assert rows_of(done) == []
    assert "0 texts from 0 rows" in done.err


WORDS = word_table(word_rows(["The cat", "A dog"]))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (WORDS, "--column=word --group=item", "row 6: the group '1' ended at row 3"),
        (WORDS, "--column=word --group=subject --order=zone", "row 4: 'zone' is 1, as in row 2"),
        ("i,n,w\n1,1,a\n1,1.0,b", "--group=i --order=n", "row 3: 'n' is 1.0, as in row 2"),
        ("i,n,w\n1,1,a\n1,nan,b", "--group=i --order=n", "row 3: 'n' is 'nan', but --order needs"),
        ("item,word\n1,The\n,cat\n", "--group=item", "row 3: 'item' is empty"),
        (WORDS, "--column=word --order=zone", "needs --group"),
        ("n,good,bad\n1,A cat,Cat a\n", "", "several text columns ('good', 'bad')"),
        ("n,a,b\n1,The cat,sat\n", "", "several text columns ('a', 'b')"),
        ("n,rt\n1,300\n", "", "has no text"),
        (f"{FIRST}\n{FIRST}\n", "", "where a header should be"),
        ("1,The cat sat\n2,A dog ran\n", "", "where a header should be"),
        ("type,content\nimage,A cat\ntext,A dog\n", "", "could be row 1 or row 3"),
        ("word\nRead\nthe\nsentence\nnow\n", "", "could be row 1 or row 4"),
        ('{"a": "b", "c": "d,"e}\n', "--column=a", "--format jsonl"),
        (SHEET, "-o out.csv --html out.csv", "a file of their own"),
        (SHEET, "--column=text", "no column 'text'; its columns are 'item', 'condition'"),
        (SHEET, "--column=item --column=ITEM", "the same column twice"),
        ("a,a\nx,y\n", "--column=a", "2 columns named 'a'"),
        (SHEET, "--sheet=x", "--sheet is for xlsx"),
        (SHEET, "-o nowhere/out.csv", "no folder nowhere"),
        (SHEET, "-o stimuli.csv", "would overwrite an input"),
        (SHEET, "-o out.ods", ".ods is not supported"),
        (SHEET, "-o out.csv --json", "--json does not fit"),
        (SHEET, "--plot out.gif", "--plot must end in"),
        ("text\n" + "ab " * 11_000, "-o out.xlsx", "does not fit a workbook"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_mistakes_are_named_before_the_model_loads(
    surprisal, tmp_path, monkeypatch, content, options, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(ModelSource, "load")
    done = surprisal(content, *options.split())
    assert (done.code > 0, done.out, done.err.count("\n")) == (True, "", 1)
    assert message in done.err
    assert [path.name for path in tmp_path.iterdir()] == ["stimuli.csv"]


def test_every_output_format_holds_the_same_rows(surprisal, tmp_path, tiny_model):
    for suffix in ("csv", "tsv", "jsonl", "xlsx"):
        assert surprisal(SHEET, "-o", tmp_path / f"out.{suffix}").out == ""
    header, *values = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    found = [
        list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text("utf-8")))),
        list(
            csv.DictReader(io.StringIO((tmp_path / "out.tsv").read_text("utf-8")), delimiter="\t")
        ),
        [json.loads(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()],
        [dict(zip(header, row, strict=True)) for row in values],
        json.loads(surprisal(SHEET, "--json").out),
    ]
    for rows in found:
        assert_scores(rows, tiny_model, [FIRST, SECOND])
        assert rows[0]["item"] == "007"


def test_json_lines_and_workbooks_are_read(surprisal, run_cli, tiny_folder, tiny_model, tmp_path):
    lines = "".join(json.dumps({"id": 1.5, "Text": text}) + "\n" for text in (FIRST, SECOND))
    assert_scores(rows_of(surprisal(lines, name="t.jsonl")), tiny_model, [FIRST, SECOND])
    book = openpyxl.Workbook()
    for row in (["item", "word"], [1, "In"], [1, 1984], [1, True]):
        book.active.append(row)
    book.save(path := tmp_path / "t.xlsx")
    command = ("surprisal", path, "--group=item", "--model", tiny_folder)
    assert_scores(rows_of(run_cli(*command)), tiny_model, ["In 1984 TRUE"])
    book.active.append([1, datetime.date(2024, 3, 4)])
    book.save(path)
    assert "row 5: 'word' is a date" in run_cli(*command).err


def test_a_formula_is_scored_as_typed_and_written_as_text(surprisal, tiny_model):
    content = "text\n=1+1 -ing - -5\n"
    assert column(rows_of(surprisal(content)), "word") == ["'=1+1", "'-ing", "-", "-5"]
    assert_scores(rows_of(surprisal(content, "--verbatim")), tiny_model, ["=1+1 -ing - -5"])


def test_escape_codes_do_not_reach_a_terminal(surprisal, monkeypatch):
    stdout = sys.stdout
    monkeypatch.setattr(type(stdout), "isatty", lambda self: self is stdout, raising=False)
    done = surprisal("n,te\x1bxt\n1,\x1b[2Jhello there\n")
    assert "\x1b" not in done.out + done.err
    assert r"\x1b[2Jhello" in done.out


def test_a_missing_extra_says_what_to_install(surprisal, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    monkeypatch.delitem(sys.modules, "gptkern._tools.inputs.workbook", raising=False)
    monkeypatch.delattr("gptkern._tools.inputs.workbook", raising=False)
    assert 'pip install "gptkern[xlsx]"' in surprisal(SHEET, "-o", tmp_path / "out.xlsx").err


def test_plain_text_may_be_nothing_but_numbers(surprisal):
    assert column(rows_of(surprisal("1984\nNA\n", name="lines.txt")), "word") == ["1984", "NA"]
