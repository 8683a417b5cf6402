"""A machine's results: one JSON file, with a section for each subcommand."""

import json
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

import click

from bench.tables import Figure
from bench.worker import CHECKOUT

FOLDER = Path(__file__).with_name("results")
_FOLDERS_OF_A_PATH = re.compile(r"(?<![\w.:/\\])(?:[A-Za-z]:)?(?:[/\\][^\s/\\'\"]+)+[/\\]")

option = click.option(
    "--results",
    "results_file",
    type=click.Path(dir_okay=False, path_type=Path),
    default=lambda: FOLDER / (re.sub(r"[\W_]+", "-", processor().lower()).strip("-") + ".json"),
    show_default="this processor's file in bench/results",
    help="The JSON file of results.",
)


def processor() -> str:
    """With its family and model, since a virtual machine gives every generation the same name."""
    cpuinfo = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"(.+?)\s*: (.*)", cpuinfo.read_text())) if cpuinfo.exists() else {}
    if "model name" in fields and "cpu family" in fields:
        name = re.sub(r"\((R|TM)\)", "", fields["model name"])
        return f"{name}, family {fields['cpu family']}, model {fields['model']}"
    return f"{platform.processor() or platform.machine()} {fields.get('CPU part', '')}".strip()


def commit() -> str | None:
    """The checkout's, marked if gptkern's own source differs from it. None outside Git."""

    def git(*arguments: str) -> str:
        command = ["git", "-C", CHECKOUT, *arguments]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()

    try:
        changed = git("status", "--porcelain", "--", "csrc", "python", "CMakeLists.txt")
        return git("rev-parse", "--short", "HEAD") + ("-modified" if changed else "")
    except (OSError, subprocess.CalledProcessError):
        return None


def as_stored(value: Any) -> Any:
    """Plain JSON to six digits, with only the last part of any path: the file is published."""
    if isinstance(value, Figure):
        value = value.as_json()
    if isinstance(value, dict):
        return {name: as_stored(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_stored, value))
    if isinstance(value, Path):
        return value.resolve().name
    if isinstance(value, str):
        return _FOLDERS_OF_A_PATH.sub("", value)
    return float(f"{value:.6g}") if isinstance(value, float) else value


def read(path: Path) -> dict[str, Any]:
    try:
        results = json.loads(path.read_bytes())
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from error
    except ValueError as error:
        raise click.ClickException(f"{path} is not JSON: {error}") from error
    if not isinstance(results, dict) or set(results) != {"processor", "sections"}:
        raise click.ClickException(f"{path} holds no results of python -m bench")
    return results


def runs_in(section: dict[str, Any]) -> list[dict[str, Any]]:
    """The latest run, and then what is left of those before it."""
    return [{k: v for k, v in section.items() if k != "earlier"}, *section.get("earlier", [])]


def after(old: dict[str, Any] | None, new: dict[str, Any]) -> dict[str, Any]:
    """A new section, with the old one's tables that it does not repeat under their own date."""

    def subject(run: dict[str, Any]) -> tuple[object, ...]:
        return run["isa"], run["settings"].get("model"), run["settings"].get("threads")

    earlier = []
    for run in runs_in(old) if old else []:
        repeated = new["tables"] if subject(run) == subject(new) else {}
        if tables := {title: t for title, t in run["tables"].items() if title not in repeated}:
            earlier.append(run | {"tables": tables})
    return new | {"earlier": earlier} if earlier else new


def store(path: Path, sections: dict[str, Any]) -> None:
    """Replaces these sections, and keeps the others."""
    results = read(path) if path.exists() else {"processor": processor(), "sections": {}}
    if results["processor"] != processor():
        raise click.ClickException(f"{path} is for another processor: {results['processor']}")
    results["sections"] = dict(sorted((results["sections"] | sections).items()))
    draft = path.with_name(path.name + ".part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(_laid_out(results) + "\n")
        draft.replace(path)
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from error


def _laid_out(value: Any, depth: int = 0) -> str:
    """A line for each row of a table, so that a diff is short."""
    if isinstance(value, dict) and value and depth < 4:
        items = [f"{json.dumps(k)}: {_laid_out(v, depth + 1)}" for k, v in value.items()]
        brackets = "{}"
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        items, brackets = list(map(json.dumps, value)), "[]"
    else:
        return json.dumps(value)
    indent = "\n" + " " * depth
    return brackets[0] + ",".join(f"{indent} {item}" for item in items) + indent + brackets[1]
