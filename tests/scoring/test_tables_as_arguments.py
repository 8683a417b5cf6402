"""Iterating over a table gives the names of its columns, which are not the user's texts."""

import pytest

COLUMNS = {"ab": ["The cat", "The mat"], "cd": [" sat", " is"]}
CALLS = ["score", "word_surprisal", "embed", "generate", "classify"]
CALLS += ["cloze", "loglikelihood", "score_ids", "generate_ids"]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("library", [None, "pandas"])
def test_a_table_is_refused_with_the_advice_to_pick_a_column(need, tiny_model, call, library):
    table = need(library).DataFrame(COLUMNS) if library else COLUMNS
    with pytest.raises(TypeError, match="pick a column"):
        getattr(tiny_model, call)(table)


def test_sessions_are_not_fed_the_names_of_columns(tiny_model):
    with pytest.raises(TypeError, match="pick a column"):
        tiny_model.feed([tiny_model.session("a"), tiny_model.session("b")], COLUMNS)


def test_a_column_is_a_list_of_texts(need, tiny_model):
    column = need("pandas").DataFrame(COLUMNS, index=["columns", "rows"])["ab"]
    found, expected = (tiny_model.score(texts) for texts in (column, COLUMNS["ab"]))
    assert [score.loss for score in found] == [score.loss for score in expected]
