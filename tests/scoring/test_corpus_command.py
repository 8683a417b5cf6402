import gzip
import json
import math
import shutil
import tracemalloc
from pathlib import Path

import pytest

from gptkern import GPT2, load_weights
from gptkern._tools.corpus import job, local
from gptkern._tools.inputs import compression, text_files

TEXTS = [f"The cat sat {'on the mat ' * n}{n} times, café." for n in range(12)]
LINES = [json.dumps({"id": n, "text": text}).encode() + b"\n" for n, text in enumerate(TEXTS)]
CONTENT = b"".join(LINES)
COMPRESS = {".jsonl": bytes, ".jsonl.gz": gzip.compress, ".jsonl.zst": compression.zstd().compress}


@pytest.fixture
def corpus(run_cli, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.jsonl").write_bytes(CONTENT)
    return lambda *arguments: run_cli(
        "corpus", "-o", "out", "--model", tiny_folder, "--part-bytes=300", *arguments
    )


def rows_in(folder="out"):
    parts = sorted(Path(folder).glob("part-*.jsonl"))
    return [json.loads(line) for part in parts for line in part.read_bytes().splitlines()]


def snapshot():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


@pytest.mark.parametrize("suffix", COMPRESS)
def test_each_line_gets_the_totals_of_its_score(corpus, tiny_model, suffix):
    # Two members or frames, as when compressed files are joined.
    Path(name := f"b{suffix}").write_bytes(COMPRESS[suffix](CONTENT) * 2)
    done = corpus(name)
    assert (done.code, done.out) == (0, "")
    assert rows_in() == [
        {
            "file": name,
            "line": n + 1,
            "id": n % 12,
            "n_tokens": len(score.ids),
            "loss": pytest.approx(score.loss),
            "perplexity": pytest.approx(score.perplexity),
            "bits_per_byte": pytest.approx(score.bits.sum() / len(TEXTS[n % 12].encode())),
            "error": None,
        }
        for n, score in enumerate(tiny_model.score(TEXTS * 2))
    ]


def test_fields_can_be_named_and_texts_cut(corpus, tiny_model):
    Path("a.jsonl").write_text('{"url": "u", "body": "The cat sat on the mat"}\n')
    corpus("a.jsonl", "--field=body", "--id-field=url", "--max-tokens=3")
    [row], score = rows_in(), tiny_model.score("The cat sat")
    assert (row["id"], row["n_tokens"], row["loss"]) == ("u", 3, pytest.approx(score.loss))
    assert row["bits_per_byte"] == pytest.approx(3 * score.loss / math.log(2) / 11)


BAD_LINES = {
    b'{"id": 1, "text": "cut': "not valid JSON (Unterminated string starting at character 19)",
    b"": "blank",
    b"[1]": "not a JSON object",
    b'{"id": 1, "body": "x"}': "no field 'text' among 'id', 'body'",
    b'{"text": 5}': "not a string",
    b'{"text": null}': "not a string",
    b'{"text": "caf\xe9"}': "not UTF-8",
    b'{"id": "\\ud800", "text": "\\ud800"}': "surrogate",
    b"[" * 10**5: "nested",
    b'{"text": "x", "id": ' + b"[" * 150 + b"]" * 150 + b"}": "nested",
    b'{"text": "' + b"x" * 2**21 + b'"}': "longer than",
}


def test_a_bad_line_gets_an_error_and_the_job_goes_on(corpus, run_cli, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_LINE_BYTES", 200_000)
    Path("a.jsonl").write_bytes(b"".join(line + b"\n" + LINES[0] for line in BAD_LINES))
    done = corpus("a.jsonl")
    assert done.code == 0
    assert "11 lines with an error, the first being a.jsonl:1: not valid JSON" in done.err
    rows = rows_in()
    for row, message in zip(rows[::2], BAD_LINES.values(), strict=True):
        assert message in row["error"]
        assert row["n_tokens"] is row["perplexity"] is None
    assert rows[6]["id"] == 1
    assert len({row["perplexity"] for row in rows[1::2]}) == 1
    assert run_cli("filter", "out", "-o", "-").out.encode() == LINES[0] * len(BAD_LINES)


def test_a_text_on_which_the_model_overflows_gets_an_error(corpus, tiny_folder, tiny_model):
    config, weights = load_weights(tiny_folder)
    weights["wpe.weight"][6, :2] = 3e38  # their sum overflows in the first norm
    GPT2.from_state_dict(weights, config=config).save("broken")
    texts = ["The cat", TEXTS[3], "The"]
    Path("a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    done = corpus("a.jsonl", "--model=broken")
    assert done.code == 0
    assert "1 line with an error, the first being a.jsonl:2: the model's logits are NaN" in done.err
    first, broken, last = rows_in()
    assert "NaN" in broken["error"] and broken["n_tokens"] is broken["perplexity"] is None
    for row, score in zip((first, last), tiny_model.score(texts[::2]), strict=True):
        assert (row["error"], row["loss"]) == (None, pytest.approx(score.loss))


def test_empty_texts_and_files_are_no_error(corpus):
    Path("a.jsonl").write_text('{"id": NaN, "text": ""}')
    Path("b.jsonl").touch()
    assert corpus("b.jsonl", "a.jsonl").code == 0
    assert [list(row.values()) for row in rows_in()] == [["a.jsonl", 1, None, 0, *[None] * 4]]


def test_a_second_run_does_only_what_is_missing(corpus, monkeypatch):
    corpus("a.jsonl")
    whole = snapshot()
    Path("out", name := "part-00000-000002.jsonl").rename(f"out/.{name}.0.draft")
    scored, score_part = [], local.score_part
    monkeypatch.setattr(local, "score_part", lambda *a: scored.append(a[1].name) or score_part(*a))
    assert "1 of them new" in corpus("a.jsonl", "--threads=1").err
    assert "0 of them new" in corpus("a.jsonl").err
    assert (scored, snapshot()) == ([name], whole)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.jsonl --max-tokens=5", "--max-tokens was unset and is now 5"),
        ("a.jsonl --field=id", "--field was text and is now id"),
        ("a.jsonl --id-field=url", "--id-field"),
        ("a.jsonl --stride=3", "--stride was 16"),
        ("a.jsonl --dtype=int8", "--dtype was float32"),
        ("a.jsonl --part-bytes=9", "--part-bytes"),
        ("a.jsonl b.jsonl", "number of inputs was 1"),
        ("b.jsonl", "b.jsonl stands where a.jsonl did"),
        ("a.jsonl ./a.jsonl", "given twice"),
        ("a.jsonl -o .", "has other files in it"),
        ("-", "not a file"),
        ("c.jsonl", "c.jsonl"),
    ],
)
def test_another_job_is_refused(corpus, arguments, message):
    corpus("a.jsonl")
    before = snapshot()
    shutil.copy("a.jsonl", "b.jsonl")
    done = corpus(*arguments.split())
    assert (done.code, snapshot()) == (1, before)
    assert message in done.err


def test_a_changed_input_is_refused_even_at_the_same_size(corpus, run_cli):
    corpus("a.jsonl")
    Path("a.jsonl").write_bytes(CONTENT.replace(b"cat", b"dog", 1))
    assert "a.jsonl has changed" in corpus("a.jsonl").err
    assert "a.jsonl has changed" in run_cli("filter", "out", "-o", "kept.jsonl").err
    assert not Path("kept.jsonl").exists()


def test_an_input_that_changes_during_the_job_stops_it(corpus, monkeypatch):
    atomic = job.atomic
    monkeypatch.setattr(job, "atomic", lambda p: Path("a.jsonl").write_text("x") and atomic(p))
    assert "changed while it was being scored" in corpus("a.jsonl").err


def test_the_model_is_known_by_its_content(
    corpus, tiny_folder, tiny_config, make_weights, write_checkpoint
):
    corpus("a.jsonl")
    assert corpus("a.jsonl", "--model", shutil.copytree(tiny_folder, "copy")).code == 0
    weights = make_weights(tiny_config)
    weights["h.1.mlp.c_fc.bias"][3] += 1e-3
    done = corpus("a.jsonl", "--model", write_checkpoint(tiny_config, weights))
    assert "is not the one it used" in done.err


@pytest.mark.parametrize("suffix", [".jsonl.gz", ".jsonl.zst"])
@pytest.mark.parametrize("damage", [lambda data: data[:-20], lambda data: b"plain" + data])
def test_a_damaged_shard_is_refused_before_any_work(corpus, suffix, damage):
    Path(name := f"b{suffix}").write_bytes(damage(COMPRESS[suffix](CONTENT)))
    assert f"{name} is cut short or damaged" in corpus("a.jsonl", name).err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps({"documents": [{"text": "a"}]}, indent=2).encode(), "is one JSON object"),
        (CONTENT.decode().encode("utf-16"), "is UTF-16"),
        (gzip.compress(CONTENT), "is compressed"),
        (COMPRESS[".jsonl.zst"](CONTENT), "is compressed"),
    ],
    ids=["object", "utf-16", "gzip", "zstd"],
)
def test_a_file_of_another_form_is_refused_before_any_work(corpus, content, message):
    Path("b.jsonl").write_bytes(content)
    assert f"b.jsonl {message}" in corpus("a.jsonl", "b.jsonl").err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b'\n{"body": "a"}\n', "b.jsonl:2: no field 'text' among 'body'"),
        (b'["a"]', "b.jsonl:1: not a JSON object"),
        (b"id,text\n1,a\n", "b.jsonl:1: it looks like CSV"),
    ],
)
def test_a_job_in_which_every_line_would_fail_is_refused(corpus, content, fault):
    Path("b.jsonl").write_bytes(content)
    done = corpus("b.jsonl")
    assert done.code == 1 and fault in done.err
    assert not Path("out").exists()


def test_a_mistyped_id_field_is_pointed_out(corpus):
    assert "no field 'uid'" in corpus("a.jsonl", "--id-field=uid").err


def test_fields_match_whatever_their_case(corpus):
    lines = ['{"ID": 1, "Text": "at"}', '{"id": 2, "Text": "The cat sat", "text": "at"}']
    Path("b.jsonl").write_text("\n".join(lines))
    assert corpus("b.jsonl").code == 0
    assert [(row["id"], row["n_tokens"]) for row in rows_in()] == [(1, 1), (2, 1)]


def test_kept_lines_take_no_other_formats_name(corpus, run_cli):
    corpus("a.jsonl")
    for name in ("kept.csv", "kept.XLSX", "kept.tsv.gz"):
        done = run_cli("filter", "out", "-o", name)
        assert (done.code, Path(name).exists()) == (1, False)
        assert "JSON Lines" in done.err
    assert run_cli("filter", "out", "-o", "kept.csv.json").code == 0
    assert Path("kept.csv.json").read_bytes() == CONTENT


def test_memory_does_not_grow_with_the_input(corpus):
    def peak(n_lines, out):
        Path("a.jsonl").write_bytes((b'{"text": "a", "x": "' + b"y" * 10**4 + b'"}\n') * n_lines)
        tracemalloc.start()
        try:
            assert corpus("a.jsonl", "-o", out, "--part-bytes=200000").code == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Python may resize its table of interned strings during any one run.
    assert peak(100, "few") * 1.5 > min(peak(1000, "many"), peak(1000, "again"))


@pytest.mark.parametrize("suffix", COMPRESS)
def test_filter_writes_the_original_lines_in_range(corpus, run_cli, suffix):
    odd = [b'{ "text":"caf\\u00e9" , "n": 1.10}\r\n', '{"text": "café au lait"}'.encode()]
    Path("b.jsonl").write_bytes(b"\xef\xbb\xbf" + b"".join(odd))
    corpus("b.jsonl", "a.jsonl")
    values = [row["perplexity"] for row in rows_in()]
    low, high = sorted(values)[3], sorted(values)[9]
    lines = [odd[0], odd[1] + b"\n", *LINES]
    done = run_cli("filter", "out", "--min", low, "--max", high, "-o", f"kept{suffix}")
    assert done.err == "kept 7 of 14 lines\n"
    expected = [line for line, value in zip(lines, values, strict=True) if low <= value <= high]
    assert list(text_files.read_lines(f"kept{suffix}")) == expected
    assert run_cli("filter", "out", "-o", "-").out.encode() == b"".join(lines)


def test_a_moved_input_is_found_once_the_job_is_told(corpus, run_cli):
    corpus("a.jsonl")
    Path("moved").mkdir()
    shutil.move("a.jsonl", "moved")
    assert "run `gptkern corpus` again with its new path" in run_cli("filter", "out", "-o-").err
    assert "0 of them new" in corpus("moved/a.jsonl").err
    assert run_cli("filter", "out", "-o-").out.encode() == CONTENT


def keep_first_line(path):
    path.write_bytes(path.read_bytes().splitlines(keepends=True)[0])


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("part-00000-000001.jsonl", Path.unlink, "is not finished"),
        ("part-00000-000000.jsonl", keep_first_line, "is damaged"),
        ("part-00000-000001.jsonl", lambda path: path.write_text("{}"), "is damaged"),
        ("manifest.json", Path.unlink, "has no manifest.json"),
        ("manifest.json", keep_first_line, "is not a corpus manifest"),
        ("manifest.json", lambda path: path.write_text("[]"), "is not a corpus manifest"),
        (
            "manifest.json",
            lambda path: path.write_text('{"format": "gptkern-corpus", "version": 2}'),
            "upgrade gptkern",
        ),
    ],
)
def test_filter_refuses_a_damaged_job_and_writes_nothing(corpus, run_cli, name, damage, message):
    corpus("a.jsonl")
    damage(Path("out", name))
    assert message in run_cli("filter", "out", "-o", "kept.jsonl").err
    assert sorted(path.name for path in Path().iterdir()) == ["a.jsonl", "out"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o a.jsonl", "would overwrite an input"),
        ("-o out/manifest.json", "would overwrite an input"),
        ("-o k.jsonl --min 9 --max 3", "no perplexity is from"),
        ("-o k.jsonl --max nan", "no perplexity is from"),
    ],
)
def test_filter_refuses_bad_arguments(corpus, run_cli, arguments, message):
    corpus("a.jsonl")
    assert message in run_cli("filter", "out", *arguments.split()).err
    assert Path("a.jsonl").read_bytes() == CONTENT


def test_both_commands_draw_the_histogram(corpus, run_cli):
    corpus("a.jsonl", "--plot", "out/all.svg")
    run_cli("filter", "out", "--max=500", "-o", "kept.jsonl", "--plot", "kept.svg")
    assert "Perplexity of 12 documents" in Path("out/all.svg").read_text("utf-8")
    assert "max 500" in Path("kept.svg").read_text("utf-8")


def test_zstd_with_a_long_window_is_read(corpus):
    zstd = compression.zstd()
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    Path("long.jsonl.zst").write_bytes(packer.compress(CONTENT) + packer.flush())
    assert corpus("long.jsonl.zst").code == 0
    assert len(rows_in()) == len(LINES)
