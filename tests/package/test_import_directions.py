"""Imports point one way: the command line, then the package, then the engine."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import gptkern

PACKAGE = Path(gptkern.__file__).parent

# A part imports only from its own line and from those below it.
LAYERS = [
    "__main__",
    "_cli",
    "__init__ integrations plots reference _corpus _studies _training_runs",
    "trainer",
    "model",
    "_generation _inspection _scoring _training",
    "_runtime ops",
    "_text.classifier_rows _text.codec _text.continuation _text.long_texts _text.words _tables",
    "_checkpoints",
    "tokenizer",
    "config _text",
    "_base",
    "_engine _system",
]
DEPTHS = {part: depth for depth, line in enumerate(LAYERS) for part in line.split()}


def read_imports():
    """For each module, those of the package that it imports, in functions and for types too."""
    paths = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in [*PACKAGE.rglob("*.py"), PACKAGE / "_engine.pyi"]
    }
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{module} has a relative import"
                origin = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    top, _, name = (origin + alias.name).partition(".")
                    if top == "gptkern":
                        graph[module].add(innermost(name, paths) or "__init__")
    return graph


def innermost(name, among):
    while name and name not in among:
        name = name.rpartition(".")[0]
    return name


IMPORTS = read_imports()


def depth(module):
    part = innermost(module, DEPTHS)
    assert part, f"give {module} a place in LAYERS"
    return DEPTHS[part]


def test_no_module_imports_from_a_layer_above_it():
    upward = [
        (module, imported)
        for module in sorted(IMPORTS, key=depth)
        for imported in IMPORTS[module]
        if depth(imported) < depth(module)
    ]
    assert upward == []


def test_no_imports_go_round_in_a_circle():
    TopologicalSorter(IMPORTS).prepare()


def test_the_oracle_takes_only_checks_settings_and_files_from_the_package():
    own = [module for module in IMPORTS if module.partition(".")[0] == "reference"]
    parts = {imported.partition(".")[0] for module in own for imported in IMPORTS[module]}
    assert parts == {"_base", "_checkpoints", "config", "reference"}
