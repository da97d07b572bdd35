"""Reading and changing SQL text, without mistaking strings and comments for code."""

import math
import re
from collections.abc import Callable, Mapping
from itertools import pairwise

from gpnpu_perf.common.errors import GpnpuError

_TOKEN = re.compile(r"""--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|"(?:[^"]|"")*"|\$?\w+|\s+|.""", re.DOTALL)
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?")


def tokens(sql: str) -> list[str]:
    return _TOKEN.findall(sql)


def code_tokens(sql: str) -> list[str]:
    """The tokens that are neither space nor comment, in lower case."""
    return [token.lower() for token in tokens(sql) if _is_code(token)]


def words(sql: str) -> set[str]:
    """The names and keywords that the text uses."""
    return {token.strip('"') for token in code_tokens(sql)}


def selects_every_column(sql: str) -> bool:
    code = code_tokens(sql)
    before_star = {first for first, second in pairwise(code) if second == "*"}
    implicit = {"describe", "summarize", "columns", "pivot", "unpivot", "natural"} & set(code)
    starred = before_star & {"select", "distinct", "all", ",", "."}
    return bool(starred or implicit) or code.count("select") < code.count("from")


def literal(value: object) -> str:
    """A value as SQL. Text stays text, whatever it holds."""
    if value is None:
        return "NULL"
    if hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    if isinstance(value, int):
        return f"({value})" if value < 0 else str(int(value))
    if isinstance(value, float) and math.isfinite(value):
        return f"({value!r}{'' if 'e' in repr(value) else 'e0'})"  # 1.5 alone is a DECIMAL
    text = str(value).replace("\0", "").encode(errors="replace").decode()
    return "'" + text.replace("'", "''") + "'"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def typed(text: str) -> object:
    """What a user typed as a parameter: a number if it looks like one, unless it is quoted."""
    if _NUMBER.fullmatch(text):
        return float(text) if "." in text else int(text)
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == "'" else text


def parameters_in(sql: str) -> set[str]:
    return {token[1:] for token in tokens(sql) if re.fullmatch(r"\$[A-Za-z_]\w*", token)}


def bind(sql: str, values: Mapping[str, object]) -> str:
    if missing := sorted(parameters_in(sql) - set(values)):
        raise GpnpuError(f"${missing[0]} has no value. Add --param {missing[0]}=VALUE.")
    return "".join(
        literal(values[token[1:]]) if token[0] == "$" and token[1:] in values else token
        for token in tokens(sql)
    )


def with_tables(sql: str, selects: Mapping[str, str]) -> str:
    """Put common table expressions in front of the last statement, if that is a query."""
    parts = tokens(sql)
    code = [(at, token.lower()) for at, token in enumerate(parts) if _is_code(token)]
    ends = [place for place, (_, token) in enumerate(code[:-1]) if token == ";"]
    last = code[ends[-1] + 1 :] if ends else code
    words = [token for _, token in last]
    own = {
        name
        for name, *rest in zip(words, words[1:], words[2:], strict=False)
        if rest == ["as", "("]
    }
    added = ", ".join(
        f"{name} AS ({select})" for name, select in selects.items() if name not in own
    )
    if added and words[:1] == ["select"]:
        parts[last[0][0]] = f"WITH {added} SELECT"
    elif added and words[:1] == ["with"]:
        parts[last[words[1:2] == ["recursive"]][0]] += f" {added},"
    return "".join(parts)


def rewrite_extract_arg(sql: str, call: Callable[[str, str], str]) -> str:
    """Replace each EXTRACT_ARG(set, 'debug.key' or 'args.key') with `call(set, key)`."""
    parts = tokens(sql)
    for start in reversed([i for i, token in enumerate(parts) if token.lower() == "extract_arg"]):
        inside, depth = [], 0
        for at in range(start + 1, len(parts)):
            if _is_code(parts[at]):
                inside.append(at)
                depth += (parts[at] == "(") - (parts[at] == ")")
                if depth <= 0:
                    break
        if len(inside) < 5 or depth or parts[inside[-3]] != ",":
            continue
        if key := re.fullmatch(r"'(?:debug|args)\.(.*)'", parts[inside[-2]], re.DOTALL):
            arg_set = "".join(parts[inside[0] + 1 : inside[-3]])
            parts[start : inside[-1] + 1] = [call(arg_set, key[1].replace("''", "'"))]
    return "".join(parts)


def _is_code(token: str) -> bool:
    return not (token.isspace() or token.startswith(("--", "/*")))
