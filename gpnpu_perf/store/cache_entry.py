"""The three things that the cache keeps for a trace file:

- What was *parsed*. No option has a say in that, so it serves them all.
- The timeline that was *interpreted* from that, for each set of options. It shares the parsed
  columns that it left alone.
- Each block of that timeline's deferred args, once something has asked for it. One that is not
  there is worked out from what was parsed, so a timeline never needs its trace file again.

Each has a random token, which is the key of those that stand on it.
"""

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec
import numpy as np

from gpnpu_perf.common.files import Stamp, note_input
from gpnpu_perf.machine import load_machine
from gpnpu_perf.store.cache_files import Contents, Folder, digest, finish_writing, in_background
from gpnpu_perf.store.columnar import Header, columns_in, header_of, timeline_from
from gpnpu_perf.trace import ReadOptions, reading
from gpnpu_perf.trace.formats.source import Source
from gpnpu_perf.trace.reading import Parsed
from gpnpu_perf.trace.timeline import ArgBlock, Args, Array, Kind, StringPool, Timeline
from gpnpu_perf.trace.timeline.args import DeferredBlock

_Part = ArgBlock | DeferredBlock
_Column = Callable[[str], Array]


class _PartOfArgs(msgspec.Struct):
    keys: tuple[str, ...]
    is_deferred: bool  # or else its block is in the timeline's own file
    has_others: bool  # that block has further keys: see `DeferredBlock.superset`


class _About(msgspec.Struct):
    """What a timeline's file has beside its columns."""

    token: str
    header: Header
    notices: tuple[str, ...]
    is_loadable: bool
    slices_at_risk: int
    parts: list[_PartOfArgs]
    #: Of an interpreted one: the columns that it shares, and their names in the parsed one.
    shared: dict[str, str] = {}
    #: Of a parsed one: the rest of `Parsed`, and the files that were looked for beside it.
    differences: str = ""
    loses_slices: bool = False
    siblings: dict[str, Stamp | None] = {}


class Entry:
    """For one reading of the file."""

    def __init__(
        self,
        folder: Folder,
        name: str,
        key: str,
        given: str,
        is_current: Callable[[Mapping[str, Stamp | None]], bool],
    ) -> None:
        """`is_current` says if the file still fits `key`, and those beside it their stamps."""
        self._folder, self._name, self._key, self._is_current = folder, name, key, is_current
        self._given, self._real = given, Path(given).resolve()
        self._parsed: Contents[_About] | None = None
        self._in_use: WeakValueDictionary[str, Array] = WeakValueDictionary()  # parsed columns
        self._is_kept = True

    def timeline(self, source: Source, options: ReadOptions) -> Timeline:
        finish_writing(self._name)
        found = self._folder.read(self._name, self._key, _About)
        if found is None or not self._is_current(found.about.siblings):
            parsed = reading.parse(source, self._given)
            if not self._is_current(source.siblings):
                return reading.interpret(parsed, options)
            finish_writing()  # so that a slow disk never leaves many traces waiting in memory
            token = self._keep_parsed(parsed, source.siblings)
            return self._interpreted(token, options, parsed)
        self._parsed = found
        for name in found.about.siblings:
            note_input(Path(self._given).with_name(name))
        return self._interpreted(found.about.token, options)

    def _keep(self, name: str, key: str, about: object, columns: Mapping[str, Array]) -> None:
        def write() -> None:  # what follows a failure would stand on nothing, or fail too
            self._is_kept = self._is_kept and self._folder.write(name, key, about, columns)

        in_background(self._name, write)

    def _keep_parsed(self, parsed: Parsed, siblings: dict[str, Stamp | None]) -> str:
        args = parsed.timeline.args
        whole = replace(parsed.timeline, args=replace(args, parts=args.blocks))
        about, columns = _taken_apart(whole, parsed.revision)
        about.differences, about.siblings = parsed.differences, siblings
        about.loses_slices = parsed.trace_processor_loses_slices
        self._in_use.update(columns)
        self._keep(self._name, self._key, about, columns)
        return about.token

    def _parsed_column(self, name: str) -> Array:
        assert self._parsed
        if (column := self._in_use.get(name)) is None:
            column = self._in_use[name] = self._parsed.column(name)
        return column

    def _interpret_again(self, options: ReadOptions) -> Timeline:
        assert self._parsed
        about = self._parsed.about
        timeline = self._put_together(self._parsed, self._parsed_column)
        blocks = (_block(self._parsed_column, f"args{at}.") for at in range(len(about.parts)))
        timeline = replace(timeline, args=replace(timeline.args, parts=tuple(blocks)))
        parsed = Parsed(timeline, about.header.revision, about.differences, about.loses_slices)
        return reading.interpret(parsed, options)

    def _interpreted(self, key: str, options: ReadOptions, new: Parsed | None = None) -> Timeline:
        def interpret() -> Timeline:
            return reading.interpret(new, options) if new else self._interpret_again(options)

        if options.lanes is not None:  # that file may change before a deferred block is asked for
            return interpret()
        if options.target is not None:  # so may this one, but it can be read now
            options = replace(options, target=load_machine(options.target))
        name = f"{self._name}-{digest(options)}"
        if found := None if new else self._folder.read(name, key, _About):
            return self._restored(found, name, partial(self._interpret_again, options))
        timeline = interpret()
        about, columns = _taken_apart(timeline, 0)
        parsed_names = {id(column): name for name, column in self._in_use.items()}
        about.shared = {n: parsed_names[id(c)] for n, c in columns.items() if id(c) in parsed_names}
        self._keep(name, key, about, {n: c for n, c in columns.items() if n not in about.shared})
        blocks = _Blocks(self._folder, self._keep, name, about.token, timeline.strings)
        parts = (blocks.watched(at, part) for at, part in enumerate(timeline.args.parts))
        return replace(timeline, args=replace(timeline.args, parts=tuple(parts)))

    def _restored(
        self, file: Contents[_About], name: str, anew: Callable[[], Timeline]
    ) -> Timeline:
        def column(name: str) -> Array:
            shared = file.about.shared.get(name)
            return self._parsed_column(shared) if shared else file.column(name)

        timeline, anew = self._put_together(file, column), cache(anew)
        blocks = _Blocks(self._folder, self._keep, name, file.about.token, timeline.strings)
        parts = []
        for at, stated in enumerate(file.about.parts):
            if stated.is_deferred:
                part = DeferredBlock(stated.keys, partial(blocks.restored, at, anew))
            else:  # most queries read few args, so these too are unpacked on demand
                part = DeferredBlock(stated.keys, partial(_block, column, f"args{at}."))
            parts.append(_only(stated.keys, part, timeline.strings) if stated.has_others else part)
        return replace(timeline, args=replace(timeline.args, parts=tuple(parts)))

    def _put_together(self, file: Contents[_About], column: _Column) -> Timeline:
        """Without its args."""
        about, strings, start = file.about, StringPool(), column("slices.start")
        strings.intern_buffers(column("strings.offsets"), column("strings.text"))
        names = {*file.places, *about.shared}
        return timeline_from(
            about.header,
            lambda name: start if name == "slices.start" else column(name),
            Args(strings, len(start)),
            name=self._given,
            notices=about.notices,
            loadable_file=self._real if about.is_loadable else None,
            slices_at_risk=about.slices_at_risk,
            sub_ns=(column("start_ps"), column("end_ps")) if "start_ps" in names else None,
            parents=column("parents") if "parents" in names else None,
        )


def _taken_apart(timeline: Timeline, revision: int) -> tuple[_About, dict[str, Array]]:
    strings, parts = timeline.strings, []
    columns = columns_in(timeline) | _texts_from(0, strings)
    if timeline.sub_ns is not None:
        columns["start_ps"], columns["end_ps"] = timeline.sub_ns
    if timeline.parents is not None:
        columns["parents"] = timeline.parents
    for at, part in enumerate(timeline.args.parts):
        if isinstance(kept := _widest(part), ArgBlock):
            columns |= _columns_of(kept, f"args{at}.")
        keys = map(strings.get, sorted(part.key_ids)) if isinstance(part, ArgBlock) else part.keys
        parts.append(_PartOfArgs(tuple(keys), isinstance(kept, DeferredBlock), kept is not part))
    header, is_loadable = header_of(timeline, revision), timeline.loadable_file is not None
    token, at_risk = os.urandom(16).hex(), int(timeline.slices_at_risk)
    return _About(token, header, timeline.notices, is_loadable, at_risk, parts), columns


class _Blocks:
    """The deferred args of one interpreted timeline. Each has a file, with the texts it added."""

    def __init__(
        self,
        folder: Folder,
        keep: Callable[[str, str, object, Mapping[str, Array]], None],
        name: str,
        token: str,
        strings: StringPool,
    ) -> None:
        self._folder, self._keep, self._name, self._token = folder, keep, name, token
        self._strings, self._known = strings, len(strings)
        self._one_twin = threading.Lock()

    def watched(self, at: int, part: _Part) -> _Part:
        """The same part, which is kept when it has been worked out."""
        if isinstance(part, ArgBlock) or isinstance(widest := _widest(part), ArgBlock):
            return part
        watched = DeferredBlock(widest.keys, lambda: self._kept(at, widest.block))
        return watched if widest is part else _only(part.keys, watched, self._strings)

    def restored(self, at: int, anew: Callable[[], Timeline]) -> ArgBlock:
        if file := self._folder.read(f"{self._name}-{at}", self._token, int):
            return self._renumbered(_block(file.column), self._known, file.column)
        with self._one_twin:
            twin = anew()
        (block,) = replace(twin.args, parts=(_widest(twin.args.parts[at]),)).blocks
        shared = self._known if _begin_alike(twin.strings, self._strings, self._known) else 0
        added = _texts_from(shared, twin.strings)
        return self._kept(at, self._renumbered(block, shared, added.__getitem__))

    def _renumbered(self, block: ArgBlock, shared: int, added: _Column) -> ArgBlock:
        """From a pool that has our first `shared` texts, and then those `added`."""
        edges, text = added("strings.offsets").tolist(), added("strings.text").tobytes()
        # One by one, since `intern_buffers` would let other threads read the pool as it grows.
        moved = [self._strings.intern_range(text, start, stop) for start, stop in pairwise(edges)]
        if moved == list(range(shared, shared + len(moved))):
            return block
        ids = np.append(np.arange(shared), moved).astype(np.int32)
        kinds, values = block.tags & 7, block.values.copy()
        is_text = (kinds == int(Kind.TEXT)) | (kinds == int(Kind.JSON))
        values[is_text] = ids[values[is_text]]
        return replace(block, tags=ids[block.tags >> 3] << 3 | kinds, values=values)

    def _kept(self, at: int, block: ArgBlock) -> ArgBlock:
        columns = _columns_of(block) | _texts_from(self._known, self._strings)
        self._keep(f"{self._name}-{at}", self._token, at, columns)
        return block


def _widest(part: _Part) -> _Part:
    """Of a block that is another less some keys, that other one is kept."""
    return part if isinstance(part, ArgBlock) else part.superset or part


def _only(keys: tuple[str, ...], widest: DeferredBlock, strings: StringPool) -> DeferredBlock:
    def narrowed() -> ArgBlock:
        args = Args(strings, len(widest.block.sets), (widest.block,))
        left = args.without(*set(args.keys()) - set(keys)).blocks
        return left[0] if left else ArgBlock.of_dicts([], strings, np.full(args.count, -1))

    return DeferredBlock(keys, narrowed, widest)


def _texts_from(first: int, strings: StringPool) -> dict[str, Array]:
    offsets, text = strings.buffers()
    start = offsets[first]
    return {"strings.offsets": offsets[first:] - start, "strings.text": text[start:]}


def _columns_of(block: ArgBlock, prefix: str = "") -> dict[str, Array]:
    return {prefix + field.name: getattr(block, field.name) for field in fields(block)}


def _block(column: _Column, prefix: str = "") -> ArgBlock:
    return ArgBlock(*(column(prefix + field.name) for field in fields(ArgBlock)))


def _begin_alike(one: StringPool, other: StringPool, count: int) -> bool:
    (offsets, text), (other_offsets, other_text) = one.buffers(), other.buffers()
    if not np.array_equal(offsets[: count + 1], other_offsets[: count + 1]):
        return False
    return np.array_equal(text[: offsets[count]], other_text[: offsets[count]])
