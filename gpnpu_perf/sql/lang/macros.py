"""PerfettoSQL macros: reading their definitions, and expanding their calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpnpu_perf.sql.lang.mistakes import SqlError
from gpnpu_perf.sql.lang.tokens import Token, arguments, edited, source_of, tokens

# Perfetto's own: `apply!(m, (a, b))` is `m!(a), m!(b)`.
_APPLY = "__intrinsic_token_apply"


@dataclass(frozen=True)
class Macro:
    name: str
    parameters: tuple[str, ...]
    body: str


def signature(statement: Sequence[Token]) -> tuple[str, list[str], int] | None:
    """For CREATE PERFETTO MACRO or FUNCTION: its name, its parameters, and where they end."""
    words = [token.word for token in statement[:7]]
    first = 3 if words[1:3] == ["or", "replace"] else 1
    kind, name = words[first : first + 2], first + 2
    if kind not in (["perfetto", "macro"], ["perfetto", "function"]) or len(words) < name + 2:
        return None
    items, closing = arguments(statement, name + 1)
    return words[name], [item[0].text for item in items if item], closing


def expand_calls(sql: str, macros: Mapping[str, Macro]) -> str:
    """The text with each call of these macros replaced by its body. Other calls stay."""
    if "!" not in sql:
        return sql
    return _expanded(sql, tokens(sql), macros, {}, 0, len(sql))


def _expanded(
    sql: str,
    code: Sequence[Token],
    macros: Mapping[str, Macro],
    values: Mapping[str, str],
    start: int,
    end: int,
) -> str:
    """`sql[start:end]`, whose tokens are `code`, inside a macro whose arguments are `values`.

    Arguments are expanded before the body that they go into, so no text is tokenised twice.
    """
    edits, at = [], 0
    while at < len(code):
        token = code[at]
        if token.kind == "parameter" and token.text[1:] in values:
            edits.append((token.start - start, token.end - start, values[token.text[1:]]))
        elif _is_call(code, at) and (token.word in macros or (values and token.word == _APPLY)):
            items, at = arguments(code, at + 2)
            if at == len(code) or not all(items):
                raise SqlError(f"the call of {token.text}! is incomplete.", sql, token.start)
            given = [_expanded(sql, i, macros, values, i[0].start, i[-1].end) for i in items]
            try:
                body = _call(token.word, given, macros)
            except SqlError as error:  # the outermost call is the one in the user's text
                raise SqlError(str(error), sql, token.start) from None
            edits.append((token.start - start, code[at].end - start, body))
        at += 1
    return edited(sql[start:end], edits)


def _call(name: str, given: Sequence[str], macros: Mapping[str, Macro]) -> str:
    if name == _APPLY and len(given) == 2:
        each, names = given
        items, _ = arguments(tokens(names), 0) if names.startswith("(") else ([], 0)
        if not items:
            raise SqlError(f"{names} is not a list of columns. Write it as in (core_id, lane).")
        return ", ".join(_call(each, [source_of(names, item)], macros) for item in items)
    if whole_call := macros.get(f"{name}!({', '.join(given)})"):  # its rows are at hand
        return whole_call.body
    macro = macros[name]
    if len(given) != len(macro.parameters):
        raise SqlError(
            f"{name}!({', '.join(macro.parameters)}) takes {len(macro.parameters)} arguments, and "
            f"this call has {len(given)}."
        )
    values = dict(zip(macro.parameters, given, strict=True))
    return _expanded(macro.body, tokens(macro.body), macros, values, 0, len(macro.body))


def _is_call(code: Sequence[Token], at: int) -> bool:
    return (
        at + 2 < len(code)
        and code[at + 1].text == "!"
        and code[at + 2].text == "("
        and code[at].is_name
    )
