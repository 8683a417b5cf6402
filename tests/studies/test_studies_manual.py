import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/studies.md").read_text("utf-8")
REPORTS = re.compile(r"\d+ texts? from \d+ rows|scoring the column 'sentence'")


def test_no_note_fires_on_the_manuals_examples(study):
    for name, content in re.findall(r"`(\S+)`:\n\n```\n(.*?)```", PAGE, re.S):
        Path(name).write_text(content)
    commands = re.findall(r"^(?:\$ )?gptkern (.*)", PAGE.replace("\\\n", ""), re.M)
    assert {command.split()[0] for command in commands} == {"surprisal", "pairs", "cloze"}
    for command in commands:
        done = study(command)
        assert done.code == 0
        assert [line for line in done.err.splitlines() if not REPORTS.fullmatch(line)] == []
