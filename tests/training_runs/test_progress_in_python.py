"""`gptkern.train(progress=True, plot=...)`, in a script and in a notebook."""

import base64
from pathlib import Path

import pytest

import gptkern

OPTIONS = {"model": "model", "steps": 4, "threads": 1}


def test_a_script_gets_the_commands_display_and_plot(need, capsys):
    need("matplotlib")
    gptkern.train("story.txt", "quiet", **OPTIONS)
    assert capsys.readouterr() == ("", "")
    lines = []
    gptkern.train("story.txt", "out", progress=True, plot=True, callback=lines.append, **OPTIONS)
    out, err = capsys.readouterr()
    assert not out and "learning rate" in err and "step 4 of 4" in err and lines[-1]["step"] == 4
    assert Path("out/losses.png").read_bytes().startswith(b"\x89PNG")
    assert (
        Path("out/model.safetensors").read_bytes() == Path("quiet/model.safetensors").read_bytes()
    )


@pytest.mark.parametrize("plot", ["losses.gif", "nowhere/losses.png", 3])
def test_a_plot_that_cannot_be_made_is_refused_first(need, plot):
    need("matplotlib")
    with pytest.raises((ValueError, OSError, TypeError), match=r"plot|nowhere"):
        gptkern.train("story.txt", "out", plot=plot, **OPTIONS)
    assert not Path("out").exists()


@pytest.mark.large
def test_a_notebook_gets_them_under_the_cell(need):
    cells, client = need("nbformat.v4"), need("nbclient").NotebookClient
    options = {"progress": True, "plot": "a.svg", **OPTIONS}
    code = f"import gptkern; gptkern.train('story.txt', 'out', **{options})"
    book = client(cells.new_notebook(cells=[cells.new_code_cell(code)])).execute()
    outputs = book.cells[0].outputs
    printed = "".join(one.text for one in outputs if one.get("name") == "stdout")
    assert "learning rate" in printed and "step 4 of 4" in printed
    bar, plot = (one.data for one in outputs if one.output_type == "display_data")
    assert '<progress value="4" max="4">' in bar["text/html"]
    assert base64.b64decode(plot["image/png"]).startswith(b"\x89PNG") and Path("a.svg").exists()
