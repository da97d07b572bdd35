"""From a command's signature to the flags that Typer sees, and from what was typed back again."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import typer

from gpnpu_perf.api.options import SETS, Flag, Settings
from gpnpu_perf.common.errors import GpnpuError, notify
from gpnpu_perf.common.progress import progress
from gpnpu_perf.common.quantities import parse_choice, parse_count, parse_size, parsed
from gpnpu_perf.render.text import Format

Parser = Callable[[Any], Any]
_WAITING = ("shell_command", "ingest_command")  # their time is the user's, or the producer's

FormatFlag = Annotated[Format, typer.Option("--format", help="For people, or exact for programs.")]
KernelArgument = Annotated[
    str,
    typer.Argument(
        metavar="KERNEL",
        help="A built-in such as mobilenet_v2 or mobilenet_v2:D, a .py file (which is run), "
        "a kernel .json or an .onnx model.",
    ),
]
RunArgument = Annotated[
    list[str],
    typer.Argument(metavar="TRACE...", help="A trace, the ranks of one job, a kernel or a model."),
]


def size_of(flag: str, given: str | None) -> int | None:
    return None if given is None else parsed(parse_size, given, flag)


def output_flag(meaning: str, *aliases: str) -> Any:
    return typer.Option("-o", "--output", *aliases, metavar="FILE", help=meaning)


def pairs(flag: str, given: Iterable[str] | None) -> dict[str, str]:
    """NAME=VALUE arguments as a dict."""
    found: dict[str, str] = {}
    for pair in given or ():
        name, equals, value = pair.partition("=")
        if not equals or not name.strip():
            raise GpnpuError(f"{flag} got '{pair}'. Write it as NAME=VALUE.")
        name, value = name.strip(), value.strip()
        if found.get(name, value) != value:
            notify(f"{flag} {name}={found[name]} has no effect, since {name}={value} follows it")
        found[name] = value
    return found


def note_unused(flag: str, given: object, reason: str) -> None:
    if given:
        notify(f"{flag} has no effect, since {reason}")


def _dims(given: list[str]) -> dict[str, int]:
    try:
        return {name: parse_count(size) for name, size in pairs("--dim", given).items()}
    except ValueError:
        raise GpnpuError("--dim takes a whole number, as in --dim batch=1.") from None


def _types(given: list[str]) -> dict[str, str]:
    """A type with no name has the empty name, and is for every float tensor."""
    return {name.strip(): kind for name, _, kind in (text.rpartition("=") for text in given)}


#: The shared options whose flags may be repeated, and how the texts become one value.
_REPEATED: dict[str, Parser] = {
    "set": functools.partial(pairs, "--set"),
    "tags": functools.partial(pairs, "--tag"),
    "dims": _dims,
    "input_type": _types,
    "output_type": _types,
}


def with_shared_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show `**options: Unpack[Set]` as the set's flags. The command gets only those that are given.

    Choices and counts go through the same parsers as in a file: any letter case, and thousands
    separators.
    """
    declared = inspect.signature(command).parameters
    own = {name: p for name, p in declared.items() if p.kind != p.VAR_KEYWORD}
    hints = {name: parameter.annotation for name, parameter in own.items()}
    for name in declared.keys() - own.keys():
        hints |= get_type_hints(get_args(declared[name].annotation)[0], include_extras=True)
    shown, parsers = [], {}
    for name, hint in hints.items():
        kind, option, parsers[name] = _flag_for(name, *get_args(hint)[:2])
        default = own[name].default if name in own else False if kind is bool else None
        default = str(default) if type(default) is int else default
        annotation = Annotated[kind, option]  # type: ignore[valid-type]
        shown.append(
            Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        )

    @functools.wraps(command)
    def run(**typed: Any) -> None:
        given = {k: v for k, v in typed.items() if k in own or v not in (None, False, [], ())}
        for name, value in given.items():
            if value is not None and (parse := parsers[name]):
                given[name] = parse(value)
        with nullcontext() if command.__name__ in _WAITING else progress("Working"):
            command(**given)

    run.__dict__["__signature__"] = inspect.Signature(shown)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return run


def _flag_for(name: str, kind: Any, declared: Any) -> tuple[Any, Any, Parser | None]:
    """The type that Typer sees, which is a text, texts or a switch; its option; and the parser."""
    flag = "--" + name.replace("_", "-")
    if isinstance(declared, Flag):
        title = next((s.__doc__ for s in SETS if name in s.__annotations__), Settings.__doc__)
        names, text_kind = declared.names or [flag], bool if kind is bool else str | None
        option = typer.Option(*names, metavar=declared.value or None, help=declared.meaning)
        option.rich_help_panel, option.autocompletion = title, declared.choices
        if name in _REPEATED:
            return list[str] | None, option, _REPEATED[name]
    else:
        option, text_kind = copy.copy(declared), kind
        names = [option.default, *(getattr(option, "param_decls", None) or ())]
    alternatives = get_args(kind) if get_origin(kind) in (Union, UnionType) else [kind]
    kind, *others = (one for one in alternatives if one is not NoneType)
    parse: Parser
    if get_origin(kind) is Literal:
        parse = functools.partial(parse_choice, choices=get_args(kind))
        option.metavar = option.metavar or "|".join(get_args(kind))
        option.autocompletion = lambda: list(get_args(kind))
    elif kind is int and not others:
        parse = parse_count
    else:
        return text_kind, option, None
    flag = next((name for name in names if str(name).startswith("--")), flag)
    return str | None, option, lambda text: parsed(parse, text, flag)
