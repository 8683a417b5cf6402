"""Renders a chat template as transformers does. It comes with a model, so it is not trusted."""

import functools
import json
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import ext, nodes, sandbox, utils
from jinja2.parser import Parser
from jinja2.runtime import Context

# What a template may use. Each turn adds a thousandth of both, and eight times its own text.
_SECONDS, _CHARACTERS = 5, 2**20
_DEADLINE, _ROOM = "its deadline", "its room"  # variables that no template can name


class _Sandbox(sandbox.ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """These could take all the memory in one step, so the result is sized beforehand."""
        value, count = (left, right) if isinstance(right, int) else (right, left)
        if isinstance(count, int):
            copies = 2 if operator == "*" and isinstance(value, int) else count
            _require_fit(copies * _size(value), context[_ROOM])
        return super().call_binop(context, operator, left, right)

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        """Jinja would print nothing in its place."""
        _refuse(f"it reaches outside its sandbox, for {attribute!r}")


class _Namespace(utils.Namespace):
    def __getattribute__(self, name: str) -> Any:
        """Python and Jinja trust an object's private attributes, which a template could set."""
        value = super().__getattribute__(name)
        if name.startswith("_") and name not in ("__class__", "_Namespace__attrs"):
            _refuse(f"its namespace has the private name {name!r}")
        return value


class _Generation(ext.Extension):
    """transformers' tag around a reply, which changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def render(
    source: str, messages: Sequence[Mapping[str, str]], variables: Mapping[str, object]
) -> str:
    share = 1 + len(messages) / 1000
    room = share * _CHARACTERS + 8 * sum(len(one["content"]) for one in messages)
    limits = {_DEADLINE: time.thread_time() + share * _SECONDS, _ROOM: room}
    pieces, size = [], 0
    try:
        for piece in _compiled(source).generate({**variables, **limits}, messages=messages):
            _require_fit(size := size + len(piece), room)
            pieces.append(piece)
    except Exception as error:  # a template is a program, and can raise anything
        line = f" in line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
        reason = str(error) or type(error).__name__
        raise ValueError(f"the model's chat template fails{line}: {reason}") from error
    return "".join(pieces)


@functools.lru_cache(8)
def _compiled(source: str) -> jinja2.Template:
    environment = _Sandbox(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.filters["limited"] = _limited
    tree = environment.parse(source)
    # Jinja has no limits of its own, so a check goes into all that can repeat or can keep a value.
    for node in list(tree.find_all(nodes.Stmt)):
        if isinstance(node, nodes.Assign):
            node.node = _checking(node.node)
        elif isinstance(node, nodes.For | nodes.Macro):
            node.body.insert(0, nodes.ExprStmt(_checking(nodes.Const(None))))
    tree.set_environment(environment)
    helpers = {"raise_exception": _refuse, "strftime_now": _now, "namespace": _Namespace}
    # Jinja's own is the class, whose methods would change the messages.
    environment.globals["dict"] = lambda *pairs, **named: dict(*pairs, **named)
    template = environment.from_string(tree, globals=helpers)
    template.globals = dict(template.globals)  # every rendering copies them, and a ChainMap is slow
    return template


def _checking(value: nodes.Node) -> nodes.Filter:
    return nodes.Filter(value, "limited", [], [], None, None, lineno=value.lineno)


@jinja2.pass_context
def _limited(context: Context, value: object) -> object:
    if time.thread_time() > context[_DEADLINE]:
        _refuse("it takes too long")
    _require_fit(_size(value), context[_ROOM])
    return value


def _size(value: object) -> int:
    if isinstance(value, int):
        return value.bit_length()
    return len(value) if isinstance(value, str | list | tuple) else 0


def _require_fit(size: int, room: float) -> None:
    if size > room:
        _refuse("it makes far more text than the messages have")


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _now(form: str) -> str:
    return datetime.now().strftime(form)
