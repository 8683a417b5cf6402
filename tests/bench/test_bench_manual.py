"""The manual's figures are those of the stored results."""

import click
import pytest

from bench import results
from bench.manual.pages import PAGES, filled_in
from bench.report import Report
from bench.tables import RATIO, Figure

PLACE = "Before.\n<!-- results: machine leads -->\n{}<!-- end -->\nAfter.\n"


def store(folder, lead):
    report = Report(folder / "machine.json", "race", "neon", {})
    report.table("Lead over the rival", [{"Job": "score", "int8": Figure(lead, RATIO)}])
    return report


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_tables_are_up_to_date(page):
    text = page.read_text("utf-8")
    assert "<!-- results: " in text and filled_in(text) == text, "run python -m bench manual"


def test_a_table_follows_its_results_and_names_their_processor(tmp_path):
    store(tmp_path, 1.5).finish()
    page = filled_in(PLACE.format("| Score | 9.99x |\n"), tmp_path)
    assert "| Score | 1.50x |" in page and "9.99" not in page
    assert f"{results.processor()} (neon)" in page
    assert page.startswith("Before.\n") and page.endswith("<!-- end -->\nAfter.\n")


def test_a_stopped_run_gives_no_table(tmp_path):
    store(tmp_path, 1.5)
    with pytest.raises(click.ClickException, match="no finished run of race"):
        filled_in(PLACE.format(""), tmp_path)
