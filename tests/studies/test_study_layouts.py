"""Sheets as studies leave them: trimmed, tokenised, or spread over several files."""

import json
import random
from pathlib import Path

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

STORY = ["The", "cat", "sat", "on", "the", "mat", "and", "he", "said", "so."]


def trials(dropped):
    """A word a row, without the zones that each participant lacks."""
    return [
        f"p{participant},1,{zone},{word}"
        for participant, zones in enumerate(dropped)
        for zone, word in enumerate(STORY, 1)
        if zone not in zones
    ]


def sheet(rows):
    return "\n".join(["participant,item,zone,word", *rows])


@settings(
    max_examples=15,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.integers(0, 4), min_size=len(STORY), max_size=len(STORY)))
def test_participants_fill_each_others_gaps(study, rows_of, tiny_model, dropper):
    rows = trials([{n for n, who in enumerate(dropper, 1) if who == one} for one in range(3)])
    random.Random(0).shuffle(rows)
    done = study("surprisal t.csv --column word --group item --order zone", sheet(rows))
    found, words = rows_of(done), tiny_model.word_surprisal(" ".join(STORY))
    assert sorted(",".join(list(row.values())[:4]) for row in found) == sorted(rows)
    for row in found:
        assert (row["text_index"], row["word_index"]) == ("1", row["zone"])
        expected = words[int(row["zone"]) - 1].surprisal
        assert float(row["surprisal"]) == pytest.approx(expected, abs=1e-6)
    assert done.err == f"1 text from {len(rows)} rows\n"


def test_participants_who_disagree_on_a_word_are_an_error(study):
    content = sheet([*trials([{3}, {}]), "p2,1,3,sits"])
    done = study("surprisal t.csv --column word --group item --order zone", content)
    assert done.code == 1
    assert "row 21: 'zone' is 3, as in row 13" in done.err
    assert "'sat' and not 'sits'" in done.err


@pytest.mark.parametrize("order", ["", "--order zone"])
@pytest.mark.parametrize("dropped", [[{}, {4}], [{3}, {7}], [{1}, {}], [{}, {10}], [{1, 6}, {9}]])
def test_texts_that_differ_by_missing_words_are_pointed_out(study, dropped, order):
    line = f"surprisal t.csv --column word --group participant --group item {order}"
    assert "differ only by missing words" in study(line, sheet(trials(dropped))).err


@pytest.mark.parametrize(
    "line",
    [
        "surprisal t.csv --column a --column A",
        "surprisal t.csv --column a -o same.csv --html same.csv",
        "pairs t.csv --good a --bad A",
        "cloze t.csv --context a --target A",
    ],
)
def test_one_name_for_two_things_is_a_usage_error(study, line):
    assert study(line, "a,b\nThe cat,sat").code == 2


def word_a_row(*sentences):
    rows = [
        f"{condition},{zone},{word}"
        for condition, sentence in enumerate(sentences)
        for zone, word in enumerate(sentence.split(), 1)
    ]
    return "\n".join(["condition,zone,word", *rows])


GARDEN_PATH = word_a_row("The horse raced past the barn", "The horse that was raced past the barn")
ALIGNED = "i,{},zone,w\n1,a,1,Say\n1,a,3,so\n1,b,1,Say\n1,b,2,that\n1,b,3,so"
WORDS = "--column word --group condition"
REGIONS = "--column a --column b --column c"


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (sheet(trials([{}, {}])), "--column word --group participant --group item"),
        (GARDEN_PATH, f"{WORDS} --order zone"),
        (GARDEN_PATH, WORDS),
        (sheet(trials([{}, {4}])), "--column word --group participant --by participant"),
        (word_a_row("He had had a very very very long day and a very long night"), WORDS),
        (
            "i,zone,condition,w\n1,1,before,It\n1,1,before,It\n1,2,critical,fell",
            "--column w --group i --order zone",
        ),
        (
            "i,zone,condition,w\n1,1,L1,It\n1,1,L2,It\n1,2,L1,fell\n1,2,L2,fell",
            "--column w --group i --order zone",
        ),
        ("a,b,c\nThe patient who,the nurse who,the clinic had hired met left.", REGIONS),
        ("a,b,c\nMary said that,John said that,it rained.", REGIONS),
        ("a,b\nThe more he ate,the more he wanted.", "--column a --column b"),
        (word_a_row("The cat sat on the mat", "The cats sat on the mat"), WORDS),
        (word_a_row("He gave up the old game", "He gave the old game up"), WORDS),
        (word_a_row("The cat sat", "The dog ran off", "A cat"), WORDS),
        ("a,b,c\nThe horse,,raced past the barn\nThe horse,that was,raced past the barn", REGIONS),
        ("a,b,c\nThe cat,the dog,chased ran.\nThe key,to the cabinets,was rusty.", REGIONS),
        ("a,b,c\nThe cat was hungry.,The dog had eaten.,It left.", REGIONS),
        (
            "i,w\n1,The horse\n1,raced past\n2,The horse\n2,that was\n2,raced past",
            "--column w --group i",
        ),
        ("a,b,c\nIt cost,.5 dollars,'til noon.\nHe said,snake_case,true", REGIONS),
        ('a,b,c\nThe cat,",",he said', f"{REGIONS} --join space"),
    ],
)
def test_an_ordinary_sheet_gets_no_note(study, content, options):
    done = study(f"surprisal t.csv {options}", content)
    assert (done.code, done.err.count("\n")) == (0, 1), done.err


@pytest.mark.parametrize(
    ("content", "options", "named"),
    [
        ("a,b\nThe cats sleep.,The cats sleeps.", "--column a --column b", "--separately"),
        ("a,b\nCats sleep.,Cats sleeps.", "--column a --column b", "--separately"),
        ("a,b,c\nIt rained.,The cats sleep.,The cats sleeps.", REGIONS, "--separately"),
        ("a,b\n他喜欢这只猫。,他喜欢这本猫。", "--column a --column b --join none", "--separately"),
        (sheet(trials([{3}, {}, {7}])), "--column word --group item", "give --order"),
        (
            sheet(sorted(trials([{}, {}]), key=lambda row: row[3:])),
            "--column word --group item",
            "give --order",
        ),
        (ALIGNED.format("condition"), "--column w --group i --order zone", "as a --group"),
        (ALIGNED.format("form"), "--column w --group i --order zone --by form", "as a --group"),
        ('i,w\n1,Well\n1,","\n1,no', "--column w --group i", "--join attach"),
        ("i,w\n1,It\n1,rains\n1,.", "--column w --group i", "--join attach"),
        ("i,w\n1,It\n1,did\n1,n't", "--column w --group i", "--join attach"),
        ("i,w\n1,我\n1,喜欢\n1,猫\n1,。", "--column w --group i", "--join none"),
        ("i,w\n1,我\n1,喜欢", "--column w --group i --join attach", "--join none"),
        ("text\nHe mailed it without a __________.", "", "gptkern cloze"),
        ("i,w\n1,It\n1,is\n1,TRUE", "--column w --group i", "Boolean"),
    ],
)
def test_a_sheet_that_would_be_scored_as_another_text_gets_a_note(study, content, options, named):
    _, found = study(f"surprisal t.csv {options}", content).err.splitlines()
    assert named in found


def test_a_word_that_a_workbook_made_a_boolean_is_pointed_out(study):
    book = openpyxl.Workbook()
    for row in (["item", "word"], [1, "quite"], [1, True]):
        book.active.append(row)
    book.save("t.xlsx")
    assert (
        "Boolean of the word), the first being row 3" in study("surprisal t.xlsx --group item").err
    )


def test_several_files_give_the_rows_of_each(study, rows_of):
    Path("a.csv").write_text("item,word,file\n1,The,x\n1,cat,y\n")
    Path("b.tsv").write_text("Word\trt\titem\nA\t300\t1\ndog\u2019s\t280\t1\n", "utf-8")
    options = "--column word --group item"
    done = study(f"surprisal a.csv b.tsv {options}")
    rows = rows_of(done)
    assert list(rows[0])[:6] == ["file", "item", "input_word", "input_file", "rt", "text_index"]
    assert [list(row.values())[:6] for row in rows[1:3]] == [
        ["a.csv", "1", "cat", "y", "", "1"],
        ["b.tsv", "1", "A", "", "300", "2"],
    ]
    alone = [
        row for name in ("a.csv", "b.tsv") for row in rows_of(study(f"surprisal {name} {options}"))
    ]
    assert [row["surprisal"] for row in rows] == [row["surprisal"] for row in alone]
    assert done.err.startswith("2 texts from 4 rows of 2 files\nb.tsv: 1 row with curly")


@pytest.fixture
def stories(study):
    Path("stories").mkdir()
    for name, text in {
        "b.txt": "A dog ran.",
        "a.txt": "The cat sat.",
        "c.txt": "",
        ".hidden": "x",
    }.items():
        Path("stories", name).write_text(text)
    return [str(Path("stories", f"{name}.txt")) for name in "abc"]


def test_a_folder_stands_for_its_files(study, rows_of, stories):
    rows = rows_of(study("surprisal stories"))
    assert [row["file"] for row in rows] == [stories[0]] * 3 + [stories[1]] * 3
    assert list(rows[0])[:2] == ["file", "text_index"]


def test_the_perplexity_of_several_files_is_a_table(study, rows_of, stories):
    alone = [
        {"file": name, **json.loads(study(f"perplexity {name} --json").out)} for name in stories
    ]
    assert json.loads(study(f"perplexity {' '.join(stories)} --json").out) == alone
    as_text = [{k: "" if v is None else str(v) for k, v in row.items()} for row in alone]
    assert rows_of(study("perplexity stories")) == as_text


@pytest.mark.parametrize("command", ["perplexity", "surprisal"])
def test_no_file_of_several_may_be_missing_or_overwritten(study, stories, command):
    assert "gone.txt" in study(f"{command} {stories[0]} gone.txt").err
    assert "would overwrite an input" in study(f"{command} stories -o {stories[1]}").err
    Path("empty").mkdir()
    assert "holds no files" in study(f"{command} empty").err


@pytest.mark.parametrize(
    ("content", "wrapped"),
    [
        ("The cat sat on\nthe mat. And then\nhe said so.", True),
        ("The cat sat.\nthe dog ran.\nhe said so.", False),
        ("the cat sat\nthe dog ran\nhe said so", False),
        ("A Title\nThe cat sat.\nHe said so.", False),
    ],
)
def test_a_story_wrapped_over_lines_is_pointed_out(study, content, wrapped):
    done = study("surprisal t.csv --format text", content)
    assert (done.code, "put a story on one line" in done.err) == (0, wrapped)


def test_an_order_with_underscores_is_not_taken_for_numbers(run_cli):
    table = "item,zone,word\n1,1_9,The\n1,1_10,cat\n1,2_1,sat\n"
    done = run_cli("surprisal", "-", "--format=csv", "--group=item", "--order=zone", stdin=table)
    assert done.code == 1 and "'1_9', but --order needs a number" in done.err


@pytest.mark.parametrize(
    ("starts", "finding"),
    [
        ((2, 2), "2 rows after a gap in 'zone', where words may be missing, the first being row 2"),
        ((0, 1), "1 row after a gap in 'zone', where words may be missing, the first being row 4"),
        ((1, 1), None),
        ((0, 0), None),
        ((1, 3), None),  # one count runs through the sheet
    ],
)
def test_a_text_without_its_first_word_has_a_gap(study, starts, finding):
    texts = zip(starts, (["cat", "sat"], ["dogs", "ran"]), strict=True)
    rows = [f"p,{text[0]},{n},{word}" for at, text in texts for n, word in enumerate(text, at)]
    done = study("surprisal t.csv --column word --group item --order zone", sheet(rows))
    assert done.err.splitlines()[1:] == ([finding] if finding else [])
