"""The interface is what public_interface.txt lists. It may grow, but nothing may change or go."""

import ast
import dataclasses
import importlib
import inspect
import json
import pkgutil
import re
import typing
from pathlib import Path

import click
import pytest

import gptkern
from gptkern._inference import hooks
from gptkern._inference.generation.batch import FinishReason
from gptkern._tools.main import commands

ROOT = Path(__file__).parents[2]
MADE_BY_FUNCTIONS = (
    "Conversation",
    "GPT2",
    "Packed",
    "Session",
    "Tokenizer",
)  # their constructors take private things
SPECIAL_METHODS = ("__call__", "__getitem__", "__iter__", "__len__", "_repr_html_")


def assert_listed(section, lines):
    text = Path(__file__).with_name("public_interface.txt").read_text()
    listed = text.split(f"[{section}]\n")[1].split("\n\n")[0].splitlines()
    assert sorted(lines) == listed


def signature(function):
    """Names, kinds and defaults, without the annotations."""
    parameters = inspect.signature(function).parameters.values()
    private = ("self", "_source")
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name not in private]
    return str(inspect.Signature(bare))


def describe_class(name, kind):
    if issubclass(kind, Exception):
        yield f"{name}: raised, a kind of {kind.__base__.__name__}"
        return
    private = kind.__name__ in MADE_BY_FUNCTIONS and kind is not gptkern.reference.GPT2
    yield f"{name}: class" if private else name + signature(kind.__init__)
    own = [base for base in kind.__mro__ if base.__module__.startswith("gptkern")]
    fields = set()
    if dataclasses.is_dataclass(kind):
        fields = {field.name for field in dataclasses.fields(kind)}
        frozen = "frozen " * kind.__dataclass_params__.frozen
        yield from (f"{name}.{field}: {frozen}field" for field in fields)
    else:
        source = "".join(inspect.getsource(base) for base in own)
        assigned = set(re.findall(r"self\.([a-z]\w*)(?:: [^=\n]+)? = ", source))
        yield from (f"{name}.{attribute}: attribute" for attribute in assigned)
    for member in {member for base in own for member in vars(base)} - fields:
        if not member.startswith("_") or member in SPECIAL_METHODS:
            yield from describe(f"{name}.{member}", getattr(kind, member))


def describe(name, value):
    if inspect.isclass(value):
        yield from describe_class(name, value)
    elif callable(value):
        yield name + signature(value)
    else:
        yield f"{name}: {type(value).__name__}"


@pytest.fixture
def modules(need):
    need("matplotlib")
    need("lm_eval")
    found = pkgutil.walk_packages(gptkern.__path__, "gptkern.")
    return [gptkern, *(importlib.import_module(one.name) for one in found if "._" not in one.name)]


def test_python(modules):
    lines = []
    for module in modules:
        for name in getattr(module, "__all__", []):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if module is not gptkern and value is getattr(gptkern, name, None):
                lines.append(f"{path}: gptkern.{name}")
            else:
                lines += describe(path, value)
    assert_listed("python", lines)


def test_a_public_module_exports_all_that_it_defines_without_an_underscore(modules):
    for module in modules:
        defined = set()
        for node in ast.parse(Path(module.__file__).read_text("utf-8")).body:
            targets = getattr(node, "targets", [getattr(node, "target", node)])
            defined |= {getattr(one, "id", None) or getattr(one, "name", "_") for one in targets}
        public = {name for name in defined if not name.startswith("_")}
        assert public <= set(getattr(module, "__all__", [])), module.__name__


def test_names_that_no_signature_shows():
    names = {
        "finish_reason": typing.get_args(FinishReason),
        "sites": hooks.KINDS,
    }
    assert_listed("names in strings", [f"{key}: {' '.join(some)}" for key, some in names.items()])


def test_environment_variables():
    files = [*ROOT.glob("python/**/*.py"), *ROOT.glob("csrc/**/*.*")]
    reads = re.compile(r'(?:getenv\(|environ\.get\(|environ\[|envvar=)"(\w+)"')
    names = {name for path in files for name in reads.findall(path.read_text("utf-8"))}
    assert_listed("environment", names)


def describe_parameter(parameter):
    facts = parameter.to_info_dict()
    if isinstance(parameter, click.Argument):
        return parameter.metavar or parameter.name.upper() + "..." * (parameter.nargs == -1)
    words = ["|".join(parameter.opts + parameter.secondary_opts)]
    if not parameter.is_flag:
        words.append("|".join(facts["type"].get("choices", ["VALUE"])) + "..." * facts["multiple"])
        words += ["(required)"] * facts["required"]
        words += [f"= {facts['default']}"] * (facts["default"] is not None)
    return " ".join(words)


def test_command_line():
    lines = [f"gptkern: {describe_parameter(option)}" for option in commands.params]
    for name, command in commands.commands.items():
        arguments = [one for one in command.params if isinstance(one, click.Argument)]
        options = [one for one in command.params if one not in arguments]
        lines.append(" ".join(["gptkern", name, *map(describe_parameter, arguments)]))
        lines += [f"gptkern {name}: {describe_parameter(option)}" for option in options]
    assert_listed("command line", lines)


def keys(name, value):
    """A line for each kind of object in a JSON value."""
    if isinstance(value, list) and value:
        yield from keys(f"{name} []", value[0])
    elif isinstance(value, dict):
        yield f"{name}: {' '.join(value)}"
        for key, item in value.items():
            yield from keys(f"{name} {key}", item)


def test_output_keys(run_cli, tiny_folder, tmp_path, monkeypatch):
    def output(command):
        done = run_cli(*command.split(), "--model", tiny_folder)
        assert done.code == 0, done.err
        return done.out

    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text("The cat\n")
    Path("table.csv").write_text("word,first,second\n1,The,cat\n")
    Path("shard.jsonl").write_text('{"text": "The cat"}\n')
    lines = list(keys("gptkern.info()", gptkern.info()))
    for command in ("info", "next The", "score The", "perplexity text.txt", "surprisal text.txt"):
        lines += keys(f"{command.split()[0]} --json", json.loads(output(f"{command} --json")))
    for command in ("surprisal text.txt", "surprisal table.csv --column first --column second"):
        lines.append(f"{command}: {output(command).splitlines()[0]}")
    lines += keys("generate --json", json.loads(output("generate The --json")))
    pairs, cloze = "pairs table.csv --good first --bad second", "cloze table.csv --context first"
    lines += keys("pairs --json", json.loads(output(f"{pairs} --by word --json")))
    for command in (f"{pairs} -o -", f"{cloze} -k 1", f"{cloze} --target second"):
        lines.append(f"{command}: {output(command).splitlines()[0]}")
    for command in ("perplexity text.txt text.txt", "surprisal text.txt text.txt"):
        lines.append(f"{command}: {output(command).splitlines()[0]}")
    output("corpus shard.jsonl -o scores")
    for path in Path("scores").glob("[!.]*"):
        lines += keys(f"corpus {path.name}", json.loads(path.read_text()))
    Path("labels.csv").write_text("text,kind\na,x\nb,y\n")
    trained = output("train labels.csv --label kind -o run --steps 1 --json")
    lines += keys("train --json", json.loads(trained))
    output("train text.txt -o writer --steps 1")
    for line in (
        *Path("run/log.jsonl").read_text().splitlines(),
        Path("writer/log.jsonl").read_text().splitlines()[-1],
    ):
        lines += keys("train log.jsonl", json.loads(line))
    classify = ["classify", "labels.csv", "--model", "run"]
    lines.append(f"classify labels.csv: {run_cli(*classify).out.splitlines()[0]}")
    lines += keys("classify --json", json.loads(run_cli(*classify, "--label=kind", "--json").out))
    assert_listed("output keys", lines)
