"""The generated part of three pages, from `--help`, the SQL headers and the docstrings.

`refresh.py` writes them.
"""

import dataclasses
import inspect
from collections import defaultdict
from pathlib import Path
from typing import get_args

from typer.main import get_command

import gpnpu_perf
from gpnpu_perf.api.options import SETS
from gpnpu_perf.cli.app import build_app, command_names
from gpnpu_perf.sql.lang import library
from gpnpu_perf.sql.lang.catalog import parse
from gpnpu_perf.sql.tables import planner, schema

DOCS = Path(__file__).parent
MARK = "<!-- `make docs` writes the rest of this page. -->"
MODULE_FOR_USERS = "gpnpu.intervals"  # the others mostly serve our reports, so they are only listed


def definitions(terms):
    return "\n".join(f"- {term}: {meaning}" if meaning else f"- {term}" for term, meaning in terms)


def leaf_commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from leaf_commands(command, f"{name} ")
        else:
            yield prefix + name, command


def flag_definition(option):
    names = ", ".join(f"`{name}`" for name in option.opts + option.secondary_opts)
    value = f" `{option.metavar}`" if option.metavar and not option.is_flag else ""
    has_default = option.default is not None and not isinstance(option.default, bool)
    default = f" Default: `{option.default}`." if has_default else ""
    return names + value, f"{option.help}{default}"


def options_of(command):
    options = (option for option in command.params if option.param_type_name == "option")
    return [option for option in options if not option.hidden]


def shared_flags(commands_by_name):
    """The flags that read the same on over two commands, grouped by the commands that take them."""
    takers = defaultdict(list)
    for name, command in commands_by_name.items():
        for option in options_of(command):
            takers[flag_definition(option)].append(name)
    groups = defaultdict(list)
    for flag, names in takers.items():
        if len(names) > 2:
            groups[tuple(names)].append(flag)
    return groups


def commands():
    commands_by_name = dict(leaf_commands(get_command(build_app(command_names()))))
    groups = shared_flags(commands_by_name)
    yield "## Shared flags"
    for names, flags in sorted(groups.items(), key=lambda group: -len(group[0])):
        others = [name for name in commands_by_name if name not in names]
        which, listed = ("all but ", others) if len(others) < len(names) else ("", names)
        yield f"On {which}{', '.join(f'`{name}`' for name in listed)}:"
        yield definitions(flags)
    shared = {flag for flags in groups.values() for flag in flags}
    for name, command in commands_by_name.items():
        prose, _, example = inspect.cleandoc(command.help).partition("Example:")
        yield f"## {name}\n\n{prose.strip()}\n\n```console\n{example.strip()}\n```"
        arguments = [
            (f"`{argument.metavar or argument.name.upper()}`", argument.help)
            for argument in command.params
            if argument.param_type_name == "argument" and argument.metavar != "KERNEL"
        ]
        flags = [flag for flag in map(flag_definition, options_of(command)) if flag not in shared]
        yield definitions(arguments + flags)


def relation(query, more_columns=()):
    yield f"### {query.name}\n\n{query.purpose} {query.details}".strip()
    parameters = [
        (f"Parameter `{parameter.name}={parameter.default!r}`", parameter.meaning)
        for parameter in query.parameters
    ]
    columns = [*((column.name, column.meaning) for column in query.columns), *more_columns]
    yield definitions(parameters + [(f"`{name}`", meaning) for name, meaning in columns])


def reports():
    yield "## Reports"
    for query in gpnpu_perf.saved_queries():
        yield from relation(query)
    yield "## Views"
    facts = [(fact.column, fact.meaning) for fact in schema.FACTS]
    for view in planner.documented_views():
        yield from relation(view, facts if view.name == "gpnpu_slice" else ())
    yield "## Modules"
    yield "`gpnpu-perf queries --export FOLDER` writes each module, with a comment on every macro."
    for module in library.modules().values():
        header = parse(module.name, module.sql)
        macros = [
            (f"`{macro.name}!({', '.join(macro.parameters)})`", comment)
            for macro, comment in zip(module.macros, module.comments, strict=True)
            if not macro.name.startswith("_")
        ]
        if module.name == MODULE_FOR_USERS:
            yield from relation(header)
            yield definitions(
                (call, text.replace(" returns:", " Returns")) for call, text in macros
            )
        else:
            yield f"### {module.name}\n\n{header.purpose} {header.details}".strip()
            yield ", ".join(call for call, _ in macros)


def signature(name, function):
    bare = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in bare if p.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`"


def option_sets(function):
    """The sets of options that its `**options` takes, as a sentence."""
    last = [*inspect.signature(function).parameters.values()][-1:]
    unpacked = [kind for p in last if p.kind == p.VAR_KEYWORD for kind in get_args(p.annotation)]
    names = {name for kind in unpacked for name in kind.__annotations__}
    taken = [kind.__doc__ for kind in SETS if names & kind.__annotations__.keys()]
    taken += ["`machine`"] if "machine" in names else []
    return f" Options: {', '.join(taken)}." if taken else ""


def summary(thing):
    return (inspect.getdoc(thing) or "").split("\n\n")[0].replace("\n", " ")


def members(kind):
    if dataclasses.is_dataclass(kind):
        yield from (f"`{f.name}`" for f in dataclasses.fields(kind) if f.name[0] != "_")
    for name, member in vars(kind).items():
        if name[0] != "_" and inspect.isfunction(member):
            yield f"`{name}()`"
        elif name[0] != "_" and hasattr(member, "__get__") and not callable(member):
            yield f"`{name}`"


def python():
    public = {name: getattr(gpnpu_perf, name) for name in gpnpu_perf.__all__}
    yield "## Functions"
    yield definitions(
        (signature(name, function), summary(function) + option_sets(function))
        for name, function in public.items()
        if inspect.isfunction(function)
    )
    yield "## Options\n\nEach keyword means what [its flag](commands.md#shared-flags) does."
    yield definitions(
        (kind.__doc__, ", ".join(f"`{name}`" for name in kind.__annotations__)) for kind in SETS
    )
    yield "## Classes"
    opaque = (gpnpu_perf.Timeline, gpnpu_perf.Kernel, gpnpu_perf.Machine, gpnpu_perf.GpnpuError)
    yield definitions(
        (
            f"`{name}`",
            summary(kind) + ("" if kind in opaque else f" Has {', '.join(members(kind))}."),
        )
        for name, kind in public.items()
        if inspect.isclass(kind)
    )


def pages():
    """Each page as it should be."""
    for part in (commands, reports, python):
        path = DOCS / f"{part.__name__}.md"
        head, _, _ = path.read_text("utf-8").partition(MARK)
        yield path, "\n\n".join([head.rstrip(), MARK, *filter(None, part())]) + "\n"
