"""Who may read a model while it is being saved, and afterwards."""

import sys
from pathlib import Path


def test_drafts_are_private_but_on_windows_which_would_keep_that(tiny_model, tmp_path, monkeypatch):
    modes, mkdir = [], Path.mkdir

    def watched(path, mode=0o777, *arguments, **options):
        if path.name.startswith(".unfinished"):
            modes.append(mode)
        mkdir(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "mkdir", watched)
    tiny_model.save(tmp_path)
    assert modes == [0o777 if sys.platform == "win32" else 0o700]
