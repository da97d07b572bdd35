"""SQL text as tokens, and what they tell of the tables that a query reads and defines.

The tokeniser is DuckDB's, so strings and comments are never taken for code. The engines do the
real parsing.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

Kind = Literal["identifier", "keyword", "operator", "numeric_const", "string_const", "parameter"]
#: The text from one offset to another, and what to put in its place.
Edit = tuple[int, int, str]

# The tokeniser gives only where each token starts. This finds the end, before space and comments.
_EXTENT = re.compile(
    r"""[eE]'(?:[^'\\]|''|\\.)*'? | \w?'(?:[^']|'')*'? | "(?:[^"]|"")*"? | `[^`]*`?
    | (\$\w*\$).*?\1 | (?:(?!--|/\*)\S)+""",
    re.DOTALL | re.VERBOSE,
)
_NOT_ASCII = re.compile(r"[^\x01-\x7f]")
_PARAMETER = re.compile(r"\$ \w+|\? \d+")  # of two tokens
_DEPTH = {"(": 1, ")": -1}
CLAUSES = {"select", "from", "where", "group", "having", "qualify", "window", "order", "limit"}
SET_OPERATORS = {"union", "except", "intersect"}
_OPENERS = CLAUSES | SET_OPERATORS
KEYWORDS = {
    *CLAUSES,
    *("as", "by", "on", "using", "join", "and", "or", "not", "in", "is", "exists", "between"),
    *("case", "when", "then", "else", "distinct", "over", "filter", "like", "glob", "materialized"),
}
_AFTER_A_TABLE = {
    *_OPENERS,
    *("join", "on", "using", "left", "right", "full", "inner", "cross", "natural", "asof", "semi"),
    *("anti", "positional", "tablesample", "pivot", "unpivot", "offset", "fetch", "returning"),
}
_PLAIN_COLUMN = re.compile(r"( \()*( \w+ \.)? (\*|(?!(null|true|false) )[^\W\d]\w*)( \))* ")
_QUERY_STARTS = {"select", "with", "values", "from", "("}


class Token(NamedTuple):
    kind: Kind
    text: str
    start: int
    end: int
    word: str  # for comparing: in lower case, and a quoted name without its quotes

    @property
    def is_name(self) -> bool:
        return self.kind in ("identifier", "keyword")


@lru_cache(256)
def tokens(sql: str) -> tuple[Token, ...]:
    """The tokens in order, without comments. `$name`, `$1` and `?` are of the kind `parameter`."""
    import duckdb

    # DuckDB counts bytes. With a letter for each wider character, it counts characters.
    marks = duckdb.tokenize(_NOT_ASCII.sub("z", sql))
    limits = [*(start for start, _ in marks[1:]), len(sql)]
    # By number, since DuckDB's own values are slow to hash.
    kinds = {each.value: name for name, each in duckdb.token_type.__members__.items()}
    found: list[Token] = []
    for (start, mark), limit in zip(marks, limits, strict=False):
        kind, text = kinds[mark.value], sql[start:limit].rstrip()
        if kind == "comment" or not text:
            continue
        if len(text) > 1 and not text.isidentifier() and (extent := _EXTENT.match(text)):
            text = extent[0]
        end, word = start + len(text), text.lower()
        if text[0] in '"`' and len(text) > 2:
            word = word[1:-1]
        elif text == "?":
            kind = "parameter"
        elif sql[start - 1] in "$?" and found and _PARAMETER.fullmatch(f"{found[-1].text} {text}"):
            sign = found.pop()
            kind, start = "parameter", sign.start
            word = text = sign.text + text
        found.append(Token(kind, text, start, end, word))  # type: ignore[arg-type]
    return tuple(found)


@lru_cache(256)
def names(sql: str) -> frozenset[str]:
    """The identifiers and keywords that the text uses, in lower case."""
    return frozenset(token.word for token in tokens(sql) if token.is_name)


@lru_cache(256)
def names_read(sql: str) -> frozenset[str]:
    """`names`, but for those that only follow AS, where they cannot read a column."""
    code = tokens(sql)
    return frozenset(t.word for at, t in enumerate(code) if t.is_name and code[at - 1].word != "as")


def statements(sql: str) -> list[tuple[Token, ...]]:
    """Each statement's tokens, without its semicolon."""
    every, first, found = tokens(sql), 0, []
    for at in [*(at for at, token in enumerate(every) if token.text == ";"), len(every)]:
        if at > first:
            found.append(every[first:at])
        first = at + 1
    return found


def complete_scripts(typed: str) -> tuple[list[str], str]:
    """Each statement that a semicolon has ended, and what follows the last, if it is not blank."""
    scripts, done = [], 0
    for token in tokens(typed):
        if token.text == ";":
            scripts.append(typed[done : token.end].lstrip())
            done = token.end
    rest = typed[done:]
    # An open quote or comment gives no token, but it swallows the semicolon.
    is_open = [token.text for token in tokens(f"{rest}\n;")] != [";"]
    return [script for script in scripts if statements(script)], rest if is_open else ""


def starts_with(code: Sequence[Token], *words: str) -> bool:
    return tuple(token.word for token in code[: len(words)]) == words


def arguments(code: Sequence[Token], opening: int) -> tuple[list[Sequence[Token]], int]:
    """The comma-separated items in the parentheses that open at this index, and where they close.

    If they never close, that is `len(code)`.
    """
    items: list[Sequence[Token]] = []
    depth, first = 0, opening + 1
    for at in range(opening, len(code)):
        depth += _DEPTH.get(code[at].text, 0)
        if depth == 0:
            return [*items, code[first:at]] if items or at > first else [], at
        if depth == 1 and code[at].text == ",":
            items.append(code[first:at])
            first = at + 1
    return [], len(code)


def calls(code: Sequence[Token], name: str) -> Iterator[tuple[int, list[Sequence[Token]], int]]:
    """Each call of a function: the index of its name, its arguments, and the index of its `)`."""
    for at, token in enumerate(code[:-1]):
        if token.word == name and token.is_name and code[at + 1].text == "(":
            items, closing = arguments(code, at + 1)
            if closing < len(code):
                yield at, items, closing


def source_of(sql: str, code: Sequence[Token]) -> str:
    return sql[code[0].start : code[-1].end] if code else ""


def string_value(code: Sequence[Token]) -> str | None:
    """What a lone 'string' holds, or None for any other expression."""
    if len(code) == 1 and re.fullmatch(r"'.*'", code[0].text, re.DOTALL):
        return code[0].text[1:-1].replace("''", "'")
    return None


def edited(sql: str, edits: Iterable[Edit]) -> str:
    """The edits must not overlap."""
    parts, done = [], 0
    for start, end, replacement in sorted(edits):
        parts += [sql[done:start], replacement]
        done = end
    return "".join([*parts, sql[done:]])


class Place(NamedTuple):
    at: int  # the index of a token
    clause: str  # the keyword that opens the clause around it, or "" before the first
    depth: int  # of parentheses


class Relation(NamedTuple):
    """A table, view or table function in a FROM clause."""

    name: str
    alias: str  # its name, if it has no alias
    first: int  # the index of its name among the tokens
    last: int  # that of its alias, its `)` or its name


def places(code: Sequence[Token]) -> Iterator[Place]:
    clauses = [""]
    for at, token in enumerate(code):
        if token.text == ")" and len(clauses) > 1:
            clauses.pop()
        elif token.text == ";":
            clauses = [""]
        elif token.text.lower() == "select" or (
            token.word in _OPENERS and word_at(code, at - 1) not in ("distinct", ".", "as")
        ):
            clauses[-1] = token.word
        yield Place(at, clauses[-1], len(clauses) - 1)
        if token.text == "(":
            is_call = at > 0 and code[at - 1].kind == "identifier"
            clauses.append("" if is_call and clauses[-1] == "from" else clauses[-1])


def relations(sql: str) -> list[Relation]:
    """Those that come from outside the text: not its own tables, views or named subqueries."""
    code, defined, found = tokens(sql), defined_names(sql), []
    for at, clause, _ in places(code):
        follows = code[at - 1].word if at else ""
        is_placed = follows in ("from", "join", ",") or word_at(code, at - 2) + follows == "main."
        if clause == "from" and code[at].is_name and is_placed and word_at(code, at + 1) != ".":
            last = arguments(code, at + 1)[1] if word_at(code, at + 1) == "(" else at
            alias = last + 1 + (word_at(code, last + 1) == "as")
            if has_alias := is_alias(code, alias):
                last = alias
            if code[at].word not in defined:
                found.append(
                    Relation(code[at].word, code[last if has_alias else at].word, at, last)
                )
    return found


class Table(NamedTuple):
    """A name or parameter that can only be a table, with its call if it has one."""

    name: Token
    arguments: list[Sequence[Token]] | None
    opening: int  # the offset of the call's `(`
    end: int  # the offset after the name, or the call
    has_alias: bool


def tables_in(code: Sequence[Token]) -> Iterator[Table]:
    """Unlike `relations`, never a column, as in `USING (core, floor)` or `trim('a' FROM floor)`."""
    clauses = [""]  # for each open parenthesis; none in a list of values or columns
    for at, token in enumerate(code):
        before, after = word_at(code, at - 1), word_at(code, at + 1)
        is_placed = before in ("from", "join", ",", "(") and clauses[-1] == "from"
        is_placed &= word_at(code, at - 2) + before != "distinctfrom"
        if token.text == "(":
            clauses.append("from" if is_placed else "")
        elif token.text in ("[", "{"):
            clauses.append("")
        elif token.text in (")", "]", "}", ";"):
            clauses = clauses[:-1] or [""]
        elif token.text.lower() in (*_OPENERS, "values", "with") and before != ".":
            in_a_call = len(clauses) > 1 and not clauses[-1] and before != "("
            if token.word != "from" or not (in_a_call or before == "distinct"):
                clauses[-1] = token.word
        elif is_placed and (token.is_name or token.kind == "parameter") and after != ".":
            opening, items, last = at + 1 + (after == "!"), None, at
            if word_at(code, opening) == "(":
                items, last = arguments(code, opening)
            if last < len(code):
                following = code[last + 1 : last + 2]
                has_alias = any(
                    t.is_name and t.text.lower() not in _AFTER_A_TABLE for t in following
                )
                start = code[min(opening, last)].start
                yield Table(token, items, start, code[last].end, has_alias)


def named_subqueries(code: Sequence[Token]) -> Iterator[tuple[str, Sequence[Token]]]:
    """Each name that a WITH defines, and its query."""
    for at, token in enumerate(code):
        if word_at(code, at - 1) in ("with", "recursive", ",") and token.is_name:
            end = arguments(code, at + 1)[1] if word_at(code, at + 1) == "(" else at
            opening = end + 2
            while word_at(code, opening) in ("materialized", "not"):
                opening += 1
            if word_at(code, end + 1) == "as" and word_at(code, opening) == "(":
                yield token.word, code[opening : arguments(code, opening)[1]]


def defined_names(sql: str) -> set[str]:
    """The tables, views, functions, macros and named subqueries that the text defines."""
    code, kinds = tokens(sql), ("table", "view", "function", "macro", "exists")
    made = {t.word for at, t in enumerate(code) if t.is_name and word_at(code, at - 1) in kinds}
    return made.union(name for name, _ in named_subqueries(code)) - {"if"}


def functions_called(sql: str) -> set[str]:
    code = tokens(sql)
    called = {t.word for at, t in enumerate(code) if t.is_name and word_at(code, at + 1) == "("}
    return called - defined_names(sql)


def shape(code: Sequence[Token]) -> str:
    """The words in lower case with a space around each, for a pattern to match.

    Every string is `'`, and a quoted name has only letters, so that neither can pass for code.
    """

    def word(token: Token) -> str:
        if token.kind == "string_const":
            return "$$" if token.text[0] == "$" else "'"
        return re.sub(r"\W", "_", token.word) if token.is_name else token.word

    return f" {' '.join(map(word, code))} "


def unnamed_columns(statement: Sequence[Token]) -> Iterator[Sequence[Token]]:
    """The items of its outer SELECT that are no plain column and have no alias."""
    items: list[list[Token]] = []
    is_listing = False
    for at, clause, depth in places(statement):
        is_listing = clause == "select" if depth == 0 else is_listing
        if is_listing and depth == 0 and statement[at].word in ("select", "distinct", ","):
            items.append([])
        elif is_listing:
            items[-1].append(statement[at])
    for item in filter(None, items):
        follows_a_value = len(item) > 1 and item[-2].word not in KEYWORDS
        follows_a_value = follows_a_value and (item[-2].kind != "operator" or item[-2].text == ")")
        is_a_word = item[-1].is_name and item[-1].word not in ("end", "null", "isnull", "notnull")
        has_alias = word_at(item, len(item) - 2) == "as" or (is_a_word and follows_a_value)
        if not (has_alias or _PLAIN_COLUMN.fullmatch(shape(item))):
            yield item


def is_query(statement: Sequence[Token]) -> bool:
    """Whether it only reads."""
    return statement[0].word in _QUERY_STARTS


def last_statement(sql: str) -> Sequence[Token]:
    return (statements(sql) or [()])[-1]


def word_at(code: Sequence[Token], at: int) -> str:
    return code[at].word if 0 <= at < len(code) else ""


def is_alias(code: Sequence[Token], at: int) -> bool:
    return at < len(code) and (code[at].kind == "identifier" or code[at - 1].word == "as")
