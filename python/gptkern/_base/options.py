"""Options that are declared once. Keywords, defaults, checks, help and flags follow from that.

A group of options is a `TypedDict`, so that editors and type checkers see its keywords:

    class Sampling(TypedDict, total=False):
        top_k: Annotated[int | None, Option(None, "Keep so many tokens.", minimum=1)]

    @takes(Sampling)
    def sample(prompt: str, **options: Unpack[Sampling]) -> str: ...
"""

import functools
import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from gptkern._base import checks

_Group = TypeVar("_Group", bound=Mapping[str, object])
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Check = Callable[[str, Any], object]


@dataclass(frozen=True)
class Option:
    """What a type cannot say of an option.

    Attributes:
        help: Of an option that is True by default, what False does.
        check: Takes its name and a value other than None, and returns a plain value. Without it, a
            bool, int, float or str is checked by its type, and anything else where it is used.
        flag: Its names on the command line. "" is its own name, with hyphens; None is no flag.
        shown: What a default of None stands for.
    """

    default: Any
    help: str
    _: KW_ONLY
    minimum: float | None = None
    maximum: float | None = None
    choices: Sequence[str] = ()
    check: _Check | None = None
    flag: str | None = ""
    metavar: str | None = None
    shown: str | None = None


class Declared(NamedTuple):
    annotation: Any
    kinds: tuple[Any, ...]  # the members of that type, if it is a union
    option: Option
    check: _Check
    flags: list[str]  # the long one last


@functools.cache
def declared(group: type) -> dict[str, Declared]:
    found = {}
    for name, hint in get_type_hints(group, include_extras=True).items():
        annotation, option = get_args(hint)
        is_union = get_origin(annotation) in (Union, UnionType)
        kinds = get_args(annotation) if is_union else (annotation,)
        flags = "" if option.flag is None else option.flag or f"--{name.replace('_', '-')}"
        check = option.check or _check_by_type(kinds, option)
        found[name] = Declared(annotation, kinds, option, check, flags.split())
    return found


class Wording:
    """How errors write the options of a group: as Python's keywords, or as the command's flags."""

    def __init__(self, group: type, *, flags: bool = False) -> None:
        every = declared(group) if flags else {}
        self._flags = {name: one.flags[-1] for name, one in every.items() if one.flags}

    def name(self, option: str) -> str:
        return self._flags.get(option, option)

    def given(self, option: str, value: object) -> str:
        if option not in self._flags:
            return f"{option}={value}"
        return self.name(option) if isinstance(value, bool) else f"{self.name(option)} {value}"


def checked(
    group: type[_Group], values: Mapping[str, object], wording: Wording | None = None
) -> _Group:
    """Every option of the group: its checked value, or its default. Other names are left out."""
    options = {}
    for name, one in declared(group).items():
        value = values.get(name, one.option.default)
        if value is not one.option.default and not (value is None and NoneType in one.kinds):
            value = one.check(wording.name(name) if wording else name, value)
        options[name] = value
    return cast(_Group, options)


def among(group: type[_Group], options: Mapping[str, object]) -> _Group:
    """Those that belong to a smaller group."""
    return cast(_Group, {name: options[name] for name in declared(group) if name in options})


def given(group: type, options: Mapping[str, object]) -> dict[str, Any]:
    """Those of the group that differ from their defaults."""
    every = declared(group)
    return {
        name: options[name]
        for name, one in every.items()
        if name in options and options[name] != one.option.default
    }


def takes(group: type, wording: Wording | None = None) -> Callable[[_Function], _Function]:
    """For a function with `**options`, which then gets all of the group's, checked.

    Its signature and its docstring show them.
    """

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        keywords = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=one.option.default,
                annotation=one.annotation,
            )
            for name, one in declared(group).items()
        ]
        signature = signature.replace(parameters=[*own, *keywords])

        @functools.wraps(function)
        def with_options(*arguments: Any, **values: Any) -> Any:
            if unknown := [name for name in values if name not in signature.parameters]:
                names = (name for name in signature.parameters if name not in ("self", "cls"))
                raise TypeError(
                    f"{function.__qualname__} has no option {unknown[0]}; it takes "
                    + ", ".join(names)
                )
            return function(*arguments, **(values | checked(group, values, wording)))

        with_options.__signature__ = signature  # type: ignore[attr-defined]
        with_options.__doc__ = f"{inspect.getdoc(function) or ''}\n\n{_documentation(group)}"
        return cast(_Function, with_options)

    return decorate


def _check_by_type(kinds: tuple[Any, ...], option: Option) -> _Check:
    if option.choices:
        return functools.partial(checks.choice, allowed=option.choices)
    bounds: dict[str, Any] = {"minimum": option.minimum, "maximum": option.maximum}
    bounds = {name: bound for name, bound in bounds.items() if bound is not None}
    by_type: dict[frozenset[Any], _Check] = {
        frozenset([bool]): checks.flag,
        frozenset([int]): functools.partial(checks.integer, **bounds),
        frozenset([float]): functools.partial(checks.number, **bounds),
        frozenset([str]): checks.text,
    }
    return by_type.get(frozenset(kinds) - {NoneType}, lambda _, value: value)


def _documentation(group: type) -> str:
    lines = ["Options:"]
    for name, (_, _, option, _, _) in declared(group).items():
        words = [f"{name}{'=False' * (option.default is True)}:", option.help]
        if option.choices:
            words.append(f"One of {', '.join(map(repr, option.choices))}.")
        if option.shown:
            words.append(f"None is {option.shown}.")
        lines += textwrap.wrap(
            " ".join(words), 96, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
    return "\n".join(lines)
