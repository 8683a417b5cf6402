"""Renders a chat template as transformers does. It comes with a model, so it is not trusted."""

import functools
import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import ext, nodes, sandbox
from jinja2.parser import Parser


class _Sandbox(sandbox.ImmutableSandboxedEnvironment):
    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        """Jinja would print nothing in its place."""
        raise jinja2.TemplateError(f"it reaches outside its sandbox, for {attribute!r}")


class _Generation(ext.Extension):
    """transformers' tag around a reply, which changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def render(source: str, variables: Mapping[str, object]) -> str:
    try:
        return _compiled(source).render(variables)
    except Exception as error:  # a template is a program, and can raise anything
        line = f" in line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
        reason = str(error) or type(error).__name__
        raise ValueError(f"the model's chat template fails{line}: {reason}") from error


@functools.lru_cache(8)
def _compiled(source: str) -> jinja2.Template:
    environment = _Sandbox(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    helpers = {"raise_exception": _refuse, "strftime_now": _now}
    return environment.from_string(source, globals=helpers)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _now(form: str) -> str:
    return datetime.now().strftime(form)
