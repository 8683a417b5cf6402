"""Tables as people save them, read without a model."""

import csv
import datetime
import io
import json
import re
import tracemalloc
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from gptkern._base.notes import collecting_notes
from gptkern._base.options import checked
from gptkern._tools.inputs import delimited, text_files, workbook
from gptkern._tools.inputs import formats as tables
from gptkern._tools.inputs.cells import text_of
from gptkern._tools.inputs.reader import InputOptions, Reader

HEADER = ["item", "condition", "phrase"]
ROWS = [
    ["007", "NA", "Well, the cat sat; it purred."],
    ["1.10", "null", 'She said "no", twice.'],
    ["3", "TRUE", "Café noir"],
]


def saved(rows, separator=",", **options):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, **{"lineterminator": "\n", **options}).writerows(rows)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def run(content, wanted=(), name="table.csv", **options):
        path = tmp_path / name
        if isinstance(content, openpyxl.Workbook):
            content.save(path := path.with_suffix(".xlsx"))
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        options["format"] = tables.format_of(path.name, "text")
        with collecting_notes():
            return Reader(checked(InputOptions, options)).stored(str(path), wanted)

    return run


def cells(table):
    return [row.cells for row in table.rows]


def book(**sheets):
    made = openpyxl.Workbook()
    made.remove(made.active)
    for name, rows in sheets.items():
        sheet = made.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return made


WAYS = {
    "clean": lambda s: saved([HEADER, *ROWS], s),
    "byte-order mark": lambda s: "\ufeff" + saved([HEADER, *ROWS], s),
    "crlf": lambda s: saved([HEADER, *ROWS], s, lineterminator="\r\n"),
    "cr": lambda s: saved([HEADER, *ROWS], s, lineterminator="\r"),
    "no last line end": lambda s: saved([HEADER, *ROWS], s).rstrip(),
    "all quoted": lambda s: saved([HEADER, *ROWS], s, quoting=csv.QUOTE_ALL),
    "blank rows": lambda s: saved([[], HEADER, ["", "", ""], ROWS[0], ["  "], *ROWS[1:], []], s),
    "title": lambda s: saved([["Pilot study"], [], HEADER, *ROWS], s),
    "padded title": lambda s: saved([["Pilot, 2024; final", "", ""], HEADER, *ROWS], s),
    "title like a column": lambda s: saved([["Phrase", "", ""], HEADER, *ROWS], s),
    "separator line": lambda s: f"sep={s}\n" + saved([HEADER, *ROWS], s),
    "header case and spaces": lambda s: saved([[" ITEM", "Condition ", " Phrase "], *ROWS], s),
    "empty columns": lambda s: saved([["", *row, ""] for row in (HEADER, *ROWS)], s),
}


@pytest.mark.parametrize("wanted", [(), ("phrase",)])
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("way", WAYS)
def test_a_table_saved_in_any_way_is_the_clean_table(read, way, separator, wanted):
    table = read(WAYS[way](separator), wanted)
    assert [name.lower() for name in table.columns] == HEADER
    assert cells(table) == ROWS


def test_spaces_after_separators_go_only_if_the_header_has_them(read):
    assert cells(read('a, b\n1, "x, y"\n')) == [["1", "x, y"]]
    assert cells(read("a,b\n1, x\n")) == [["1", " x"]]


def test_one_column_may_hold_bare_commas(read):
    assert cells(read("sentence\nWell, no.\nYes, then.\n")) == [["Well, no."], ["Yes, then."]]


def test_a_header_with_a_gap_is_still_the_header(read):
    table = read(",word\n0,The\n1,text\n")
    assert (table.columns, cells(table)) == (["column_1", "word"], [["0", "The"], ["1", "text"]])


@pytest.mark.parametrize(
    "words",
    [
        ["He", '"', "went"],
        ['"', "Go", '"', "he", "said"],
        ['"Go', "home,", 'now"', "he"],
        ['"Go"', "he", "said"],
        ['5"', '"Go,"', '""'],
        ["NA", "null", "TRUE", "007", "nan", "#N/A"],
    ],
)
@pytest.mark.parametrize("form", ["{n}\t{w}", "{w}\t{n}", "{n}\t{w}\t{w}2", "{w}"])
def test_words_in_a_tsv_are_kept_as_typed(read, form, words):
    rows = [form.format(n=n, w=word) for n, word in enumerate(words)]
    table = read("\n".join([form.format(n="n", w="word"), *rows]), ["word"], "words.tsv")
    assert cells(table) == [row.split("\t") for row in rows]


def test_a_spreadsheets_tsv_loses_its_quoting(read):
    rows = [["1", '"'], ["2", '"Go"'], ["3", "two\nlines"], ["4", "a\tb"]]
    assert cells(read(saved([["n", "word"], *rows], "\t"), name="words.tsv")) == rows
    titled = saved([["Pilot"], ["n", "word"], *rows[:3]], "\t")
    assert cells(read(titled, name="words.tsv")) == rows[:3]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.text('ab ,;\t\n"é=', max_size=6), min_size=2, max_size=2), max_size=5),
    st.sampled_from(["csv", "jsonl", "xlsx"]),
)
def test_what_is_written_reads_back(rows, form):
    rows = [[f"r{n}", *row] for n, row in enumerate(rows)]
    buffer = io.BytesIO()
    tables.write(buffer, form, HEADER, rows, verbatim=True)
    if form == "xlsx":
        found = cells(workbook.read("t", buffer.getvalue(), HEADER, None))
        assert [[cell or "" for cell in row] for row in found] == [
            [row[0], *(cell or "" for cell in row[1:])] for row in rows
        ]
    elif form == "csv":
        assert cells(delimited.read("t", buffer.getvalue().decode(), HEADER, ",")) == rows
    else:
        assert [list(json.loads(line).values()) for line in buffer.getvalue().splitlines()] == rows


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("n,text\n1,ok\n2,Well, no\n", "t.csv", "row 3 has 3 cells but the header .* has 2"),
        ('n,text\n1,"Go home\n2,ok\n', "t.csv", "row 2: .*double quote"),
        ('n,text\n1,"Go," he said\n', "t.csv", "row 2: .*double quote"),
        ("text\ncafé".encode("cp1252"), "t.csv", r"t\.csv is not UTF-8.*--encoding"),
        ("text\nhi".encode("utf-16"), "t.tsv", r"t\.tsv is not UTF-8.*--encoding"),
        ('{"text": "a"}\n\n{"text": \n', "t.jsonl", "row 3: not valid JSON"),
        ('"a text"\n', "t.jsonl", "row 1: not a JSON object"),
        ('{\n "items": [\n  {"text": "a"}\n ]\n}\n', "t.json", "one JSON object.*'items'.*array"),
        ('{"name": "pilot", "items": [{"text": "a"}]}', "t.json", "one JSON object"),
        ('{"text": {"0": "a", "1": "b"}}', "t.json", "one JSON object"),
        ("".join(f'{{"{n}": "a"}}\n' for n in range(1001)), "t.jsonl", "1,001 different keys"),
        ("text\ta" + "\u0301\u0316" * 50_000, "t.tsv", "1,000 combining marks"),
        ('{"a":' * 150 + "1" + "}" * 150, "t.jsonl", "nested more than 100"),
        ('{"a":' * 10**5, "t.jsonl", "nested more than 100"),
        ("," * 20_000 + "text\n", "t.csv", "16,384 columns"),
        ("n,text\n", "t.xlsx", r"cannot read the workbook .*t\.xlsx"),
        ("", "t.xls", r"\.xls is not supported"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_table_that_cannot_be_read_says_why(read, content, name, message):
    with pytest.raises(ValueError, match=message):
        read(content, ["text"], name)


def test_an_encoding_can_be_named(read):
    assert cells(read("text\ncafé".encode("cp1252"), encoding="cp1252")) == [["café"]]
    with pytest.raises(ValueError, match="--encoding must name a text encoding"):
        read("text\n", encoding="klingon")


def test_a_file_past_the_limit_is_refused(tmp_path):
    (path := tmp_path / "big.csv").write_bytes(b"x" * 11)
    with pytest.raises(ValueError, match="larger than 10 bytes"):
        text_files.read_bytes(str(path), limit=10)


def test_a_whole_story_fits_one_cell(read):
    assert cells(read("n,text\n1," + "word " * 10**5)) == [["1", "word " * 10**5]]


def test_json_values_keep_their_spelling(read):
    line = '{"n": 1.10, "big": 12345678901234567890, "x": [1e5, {"y": null}], "t": "a\u2028b"}\n'
    for content in (line, f"[\n{line}]"):
        table = read(content, name="t.jsonl")
        assert list(tables.lines("jsonl", table.columns, cells(table))) == [line]


def test_json_keys_match_whatever_their_case(read):
    lines = ['{"Question": "a"}', '{"question": "b"}', '{"Question": null, "question": "c"}']
    table = read("\n".join(lines), name="t.jsonl")
    assert (table.columns, cells(table)) == (["Question"], [["a"], ["b"], ["c"]])


def test_keys_that_one_row_gives_two_values_stay_two_columns(read):
    table = read('{"A": "x", "a": "y"}\n{"a": "z"}', name="t.jsonl")
    assert (table.find("a"), cells(table)) == (1, [["x", "y"], [None, "z"]])


@pytest.mark.parametrize("form", ["{w}", "{w},{n}", "{n},{w},x"])
@pytest.mark.parametrize("last", [4, 14])
def test_two_lone_quotes_that_join_rows_get_a_note(read, form, last):
    words = {3: '"Go', last: 'home"'}
    rows = [form.format(n=n, w=words.get(n, "word")) for n in range(20)]
    (note,) = read("\n".join([form.format(n="n", w="text"), *rows]), ["text"]).notes
    assert note.startswith("1 row with a line break in a cell") and "row 5;" in note


def test_texts_of_several_lines_get_no_note(read):
    story = "Once, long ago, a cat\nsat on a mat\nand purred.\n"
    assert read(saved([["n", "text"], [1, "Hi."], [2, story]])).notes == []
    assert read(saved([["text"], [story], [story], ["Hi."]])).notes == []


def test_a_workbook_gives_what_was_typed(read):
    day = datetime.date(2024, 3, 1)
    made = book(
        data=[["Pilot"], [], [None, *"abcdefg"], [None, True, 7, 0.5, "=1+1", day, 3, "NA"]]
    )
    made["data"]["C4"].number_format = "000"
    made["data"]["D4"].number_format = "0%"
    assert read(made).rows == [(4, ["TRUE", "007", "50%", "=1+1", day, 3, "NA"])]


@pytest.mark.parametrize(
    ("value", "style"), [(50, "0\\%"), (50, '0"%"'), (0.5, "0%_)"), (0.5, "0%;[Red]-0%")]
)
def test_a_percent_sign_scales_a_number_unless_it_is_literal(read, value, style):
    made = book(data=[["share"], [value]])
    made["data"]["A2"].number_format = style
    assert cells(read(made)) == [["50%"]]


@pytest.mark.parametrize("formula", ["=A1&A1", ArrayFormula("A2", "=A1&A1")], ids=type)
def test_a_formula_without_a_result_is_carried_but_is_no_text(read, formula):
    table = read(book(data=[["text"], [formula]]))
    assert cells(table) == [["=A1&A1"]]
    with pytest.raises(ValueError, match="row 2: 'text' is a formula without a result"):
        text_of(table, table.rows[0], 0)


def test_shared_strings_are_unescaped_once(read):
    spelled = ["text", "a_x005F_x000D_b", "a_x000D_b", "x005F_"]  # as Excel stores them
    book(data=[[n] for n in range(len(spelled))]).save(numbered := io.BytesIO())
    items = "".join(f"<si><t>{text}</t></si>" for text in spelled)
    part = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/></Types>'
    with zipfile.ZipFile(numbered) as old, zipfile.ZipFile(shared := io.BytesIO(), "w") as new:
        for name in set(old.namelist()) - {"xl/sharedStrings.xml"}:
            xml = old.read(name).decode()
            new.writestr(name, xml.replace('t="n"', 't="s"').replace("</Types>", part))
        new.writestr("xl/sharedStrings.xml", f'<sst xmlns="{SHEET_MAIN_NS}">{items}</sst>')
    assert cells(read(shared.getvalue(), name="t.xlsx")) == [["a_x000D_b"], ["a\rb"], ["x005F_"]]


def test_a_formula_gives_its_stored_result_even_if_that_is_empty(read):
    book(data=[["n", "word"], [1, "=A9"], [2, "=B9"]]).save(typed := io.BytesIO())
    with zipfile.ZipFile(typed) as old, zipfile.ZipFile(computed := io.BytesIO(), "w") as new:
        for name in old.namelist():
            xml = old.read(name).decode()
            for cell, result in (("B2", ""), ("B3", "cat")):
                stored = f'<c r="{cell}" t="str"><f>A9</f><v>{result}</v></c>'
                xml = re.sub(f'<c r="{cell}">.*?</c>', stored, xml)
            new.writestr(name, xml)
    assert cells(read(computed.getvalue(), name="t.xlsx")) == [[1, ""], [2, "cat"]]


def test_one_cell_in_the_last_column_does_not_widen_every_row(read):
    made = book(data=[["n", "word"], *([n, "cat"] for n in range(500))])
    made["data"]["XFD3"] = "stray"
    made.save(content := io.BytesIO())
    tracemalloc.start()
    table = read(content.getvalue(), ["word"], "t.xlsx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert table.columns == ["n", "word", "column_16384"]
    assert cells(table)[:2] == [[0, "cat", ""], [1, "cat", "stray"]]
    assert peak < 500 * 16_384  # an eighth of what the padded rows would take


def test_the_sheet_with_the_columns_is_read(read):
    made = book(notes=[["Exported today"]], first=[HEADER, ROWS[0]], second=[HEADER, ROWS[1]])
    table = read(made, ["phrase"])
    assert cells(table) == [ROWS[0]]
    assert "'first'" in table.notes[0]
    assert cells(read(made, ["phrase"], sheet="SECOND")) == [ROWS[1]]
    with pytest.raises(ValueError, match="no sheet 'third' among 'notes', 'first', 'second'"):
        read(made, sheet="third")


FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "-ing", " =1+1", "\t=1+1", '=HYPERLINK("x","y")']
HARMLESS = ["-", "+", "=", "-1.5", "+3", "-1e-5", "-1,5", "a=b", "'tis", "#N/A", "\x1b[0m", "a\rb"]
HARMLESS += ["_x000A_"]  # as a workbook spells a newline


@pytest.mark.parametrize(("form", "separator"), [("csv", ","), ("tsv", "\t")])
def test_formulas_get_an_apostrophe_unless_verbatim(form, separator):
    def written(**options):
        text = "".join(tables.lines(form, FORMULAS, [HARMLESS, FORMULAS], **options))
        return list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))

    defused = ["'" + cell for cell in FORMULAS]
    assert written() == [defused, HARMLESS, defused]
    assert written(verbatim=True) == [FORMULAS, HARMLESS, FORMULAS]


@pytest.mark.parametrize("cell", ["a;=1+1;b", "a\t@SUM(A1)", "a, -2+3"])
@pytest.mark.parametrize("form", ["csv", "tsv"])
def test_a_formula_after_another_separator_is_quoted(form, cell):
    assert list(tables.lines(form, [cell], [["a;b"]])) == [f'"{cell}"\n', "a;b\n"]


def test_formulas_are_text_cells_in_a_workbook():
    buffer = io.BytesIO()
    tables.write(buffer, "xlsx", FORMULAS + HARMLESS, [FORMULAS + HARMLESS])
    assert {cell.data_type for row in openpyxl.load_workbook(buffer).active for cell in row} == {
        "s"
    }
    assert cells(workbook.read("t", buffer.getvalue(), (), None)) == [FORMULAS + HARMLESS]


def test_what_a_workbook_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="32,768 characters"):
        workbook.check_fits(["a"], [["x" * 32_768]])
    with pytest.raises(ValueError, match="1,048,576 rows"):
        workbook.check_fits([], [[]] * 1_048_576)
