"""What becomes of the files that are there before a command writes."""

import os
import signal
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gptkern._base.files import atomic, check_destination, check_destinations
from gptkern._base.printable import printable
from gptkern._base.system import system

NOBODY = 65534

needs_modes = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
needs_symlinks = pytest.mark.skipif(sys.platform == "win32", reason="symlinks take a privilege")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def write(name, content=b"new"):
    with atomic(Path(name)) as file:
        file.write(content)


@needs_modes
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o755], ids=oct)
def test_a_file_keeps_its_mode_which_its_draft_has_from_the_start(mode):
    Path("old").touch()
    Path("old").chmod(mode)
    Path("link").symlink_to("old")
    with atomic(Path("link")) as file:
        assert mode_of(file.fileno()) == mode
        file.write(b"new")
    assert (mode_of("old"), Path("old").read_bytes()) == (mode, b"new")
    assert Path("link").is_symlink()


@needs_modes
def test_convert_keeps_the_modes_of_what_it_overwrites(run_cli, tiny_folder):
    run_cli("convert", tiny_folder, "out")
    Path("out/model.safetensors").chmod(0o600)
    Path("out/config.json").chmod(0o664)
    assert run_cli("convert", tiny_folder, "out", "--overwrite").code == 0
    assert (mode_of("out/model.safetensors"), mode_of("out/config.json")) == (0o600, 0o664)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no /dev/fd")
def test_an_open_file_is_written_where_it_stands():
    with open("all.csv", "wb", buffering=0) as file:
        file.write(b"before ")
        Path("link.csv").symlink_to(f"/dev/fd/{file.fileno()}")
        write("link.csv")
        file.write(b" after")
    assert Path("all.csv").read_bytes() == b"before new after"
    with open("all.csv") as file, pytest.raises(OSError, match="not open for writing"):
        check_destination(Path(f"/dev/fd/{file.fileno()}"))


@pytest.mark.parametrize(
    "command",
    [
        "surprisal in.jsonl --model=./absent -o fixed/old.csv",
        pytest.param("surprisal in.jsonl --model=./absent -o link.csv", marks=needs_symlinks),
        "corpus in.jsonl --model=./absent -o fixed/new/scores",
        "corpus in.jsonl --model=./absent -o scores --plot fixed/new.svg",
        "convert ./absent fixed",
    ],
)
def test_a_read_only_folder_is_found_before_the_model_loads(run_cli, monkeypatch, command):
    Path("in.jsonl").write_text('{"text": "The cat"}\n')
    Path("fixed").mkdir()
    Path("fixed/old.csv").touch()
    if "link.csv" in command:
        Path("link.csv").symlink_to("fixed/old.csv")
    # Modes do not bind root, so the system's answer is a stand-in.
    monkeypatch.setattr(system, "may_write_in", lambda folder: folder.name != "fixed")
    done = run_cli(*command.split())
    assert done.code == 1 and "cannot write" in done.err and "permission denied" in done.err


@needs_modes
def test_anothers_file_in_a_shared_folder_is_refused(monkeypatch):
    Path("old").touch()
    monkeypatch.setattr(os, "geteuid", lambda: NOBODY - 1)
    check_destination(Path("old"))
    Path().chmod(0o1777)
    with pytest.raises(PermissionError, match="only its owner"):
        check_destination(Path("old"))


@pytest.mark.parametrize(
    "names", ["a a", "a sub/../a", pytest.param("a soft", marks=needs_symlinks), "old hard"]
)
def test_two_names_for_one_file_are_refused(names):
    Path("sub").mkdir()
    if "soft" in names:
        Path("soft").symlink_to("a")
    Path("old").touch()
    os.link("old", "hard")
    check_destinations([Path("a"), None, Path("old"), Path("sub/a")])
    with pytest.raises(ValueError, match="a file of their own"):
        check_destinations(map(Path, names.split()))


@needs_symlinks
def test_links_that_lead_nowhere_are_explained():
    Path("loop").symlink_to("loop")
    Path("dangling").symlink_to("absent/a")
    for name, cause in [("loop", "in a circle"), ("dangling", "there is no folder")]:
        with pytest.raises(OSError, match=cause):
            write(name)


def test_writing_leaves_the_programs_own_signal_handling_alone():
    handled = []
    before = signal.signal(signal.SIGTERM, lambda *_: handled.append(True))
    try:
        with atomic(Path("a")):
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, before)
    write("b")
    with ThreadPoolExecutor() as threads:
        threads.submit(write, "c").result()
    assert handled and sorted(os.listdir()) == ["a", "b", "c"]
    assert signal.getsignal(signal.SIGTERM) == before


def test_every_character_is_printable_in_xml():
    shown = printable("".join(map(chr, range(0x110000))))
    assert ElementTree.fromstring(f"<a>{escape(shown)}</a>".encode()).text == shown
    assert printable("\ufeffa\uffff") == r"\ufeffa\uffff"


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.binary(), st.lists(st.binary(), max_size=4), st.booleans())
def test_a_file_is_all_old_or_all_new(tmp_path_factory, old, pieces, interrupted):
    path = tmp_path_factory.mktemp("atomic") / "file"
    path.write_bytes(old)
    try:
        with atomic(path) as file:
            file.writelines(pieces)
            if interrupted:
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        assert interrupted
    assert path.read_bytes() == (old if interrupted else b"".join(pieces))
    assert os.listdir(path.parent) == ["file"]
