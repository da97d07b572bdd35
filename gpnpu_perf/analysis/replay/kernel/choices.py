"""What a model's user can choose: types, outputs, packed weights, the batch and the size of OCM.

A model that was given directly is compiled again with each choice. Of a trace, the rebuilt program
is edited to match, and keeps its tiles.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gpnpu_perf.analysis.replay.finding import LEAST_SHARE
from gpnpu_perf.analysis.replay.kernel.edits import removed, scaled
from gpnpu_perf.analysis.replay.kernel.prediction import KernelEdit
from gpnpu_perf.analysis.replay.kernel.rebuild import ENDLESS_MEMORY, Rebuilt
from gpnpu_perf.common.errors import GpnpuError, listed
from gpnpu_perf.inputs.kernels import Model
from gpnpu_perf.npu.kernel import Kernel, rewrites
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.rewrites.packing import UNPACK_CYCLES
from gpnpu_perf.npu.optimize.bottlenecks.bottleneck import Kind, stalls_by_holder, total
from gpnpu_perf.npu.optimize.simulated import Simulated, Stall

_NUMBERS = "This changes the model's numbers, so check its accuracy."
_MACHINE = "This changes the machine."
_FROM_A_TRACE = "For an exact figure, give `advise` the model."
_NUMBER = re.compile(r"(#\d+|\[\d+/\d+\])+$")
_MEBIBYTE = 1 << 20


@dataclass(frozen=True)
class Choice:
    kind: Kind
    stalls: Sequence[Stall]  # the waits for the copies that it makes smaller or fewer
    evidence: str
    change: str
    edit: KernelEdit


class Chooser:
    def __init__(self, rebuilt: Rebuilt, now: Simulated) -> None:
        self._rebuilt, self._now = rebuilt, now
        model = rebuilt.recorded.timeline.model
        self._model = model if isinstance(model, Model) else None
        purposes, tensors = map(rebuilt.recorded.texts, ("purpose", "tensor"))
        self._purpose = dict(zip(rebuilt.positions, purposes, strict=True))
        # The compiler numbers the slices of a tensor, and an output that has the name of a result.
        names = (_NUMBER.sub("", name) for name in tensors)
        self._tensor = dict(zip(rebuilt.positions, names, strict=True))
        self._waits = stalls_by_holder(now, p.Transfer)
        computes = [(at, now.program[at]) for at in now.positions_of(p.Compute)]
        # Only the compiler gives a step its layer as its source.
        self._is_compiled = any(
            isinstance(step, p.Step) and step.source == step.layer != "" for _, step in computes
        )
        self._quantizing = {
            at: step
            for at, step in computes
            if isinstance(step, p.Compute)
            and step.operators.startswith("QuantizeLinear")
            and step.layer.startswith("quantize ")
        }

    def choices(self) -> Iterator[Choice]:
        finders = [self._packing]
        if self._is_compiled:
            finders += [self._input_type, self._output_type, self._unused_output, self._spill]
        for find in finders + [self._batch] * bool(self._model):
            with suppress(GpnpuError):  # a choice that the compiler or a rewrite refuses
                yield from find()

    def _input_type(self) -> Iterator[Choice]:
        """Float inputs, which the array quantizes first."""
        now, layers = self._now, {step.layer for step in self._quantizing.values()}
        loads = [at for at in self._copies(p.Load, "input") if now.step_at(at).layer in layers]
        if not (stalls := self._notable_waits(loads)):
            return
        names = list(dict.fromkeys(now.step_at(at).layer.partition(" ")[2] for at in loads))
        if self._model:
            kernel = self._retyped("input_type", names, "uint8")
        else:
            tensors = {self._tensor[at] for at in loads}
            moves = [at for at in now.positions_of(p.Load, p.Read) if self._tensor[at] in tensors]
            step = next(iter(self._quantizing.values()))
            narrow, wide = (sum(one.nbytes for one in side) for side in (step.writes, step.reads))
            kernel = scaled(now.kernel, moves, min(narrow / max(wide, 1), 0.5))
            alone = [at for at, step in self._quantizing.items() if "+" not in step.operators]
            kernel = scaled(kernel, alone, 0)
        evidence = self._seen(stalls, loads, f"{_quoted(names)} as floats, only to quantize them")
        change = f"Supply 8-bit values: {_flags('--input-type', names, 'uint8')}. {_NUMBERS}"
        yield self._choice("input_type", stalls, evidence, change, kernel)

    def _output_type(self) -> Iterator[Choice]:
        """A trace does not show an output's type, so its advice has a condition."""
        stores = self._copies(p.Store, "output")
        if not (stalls := self._notable_waits(stores)):
            return
        names = list(dict.fromkeys(self._tensor[at] for at in stores))
        narrow, share = ("int8", 1 / 4) if self._quantizing else ("fp16", 1 / 2)
        if self._model:
            kernel, start = self._retyped("output_type", [""], narrow), "Store"
        else:
            kernel = scaled(self._now.kernel, self._with_writes(stores), share)
            start = "If they are float32, store"
        change = f"{start} the outputs as {narrow}: --output-type {narrow}. {_NUMBERS}"
        evidence = self._seen(stalls, stores, _quoted(names))
        yield self._choice("output_type", stalls, evidence, change, kernel)

    def _unused_output(self) -> Iterator[Choice]:
        """Exports often keep outputs that nobody reads. Only the user knows, so try the largest."""
        outputs: dict[str, list[int]] = {}
        for at in self._copies(p.Store, "output"):
            outputs.setdefault(self._tensor[at], []).append(at)
        if len(outputs) > 1:
            name = max(outputs, key=lambda name: self._nbytes(outputs[name]))
            if stalls := self._notable_waits(stores := outputs[name]):
                evidence = self._seen(stalls, stores, f"'{name}', one of {len(outputs):,} outputs")
                change = (
                    f"If nothing reads '{name}', export the model without it. This changes the "
                    "model. The saving is only that of its copies."
                )
                edit = KernelEdit(removed(self._now.kernel, set(self._with_writes(stores))))
                yield Choice("unused_output", stalls, evidence, change, edit)

    def _spill(self) -> Iterator[Choice]:
        now, stores = self._now, self._copies(p.Store, "scratch")
        loads, size = self._copies(p.Load, "scratch"), now.machine.ocm_size
        if not (stalls := self._notable_waits(stores + loads)):
            return
        if self._model:
            from gpnpu_perf.npu.compiler.pipeline import spills_of

            if not (spills := spills_of(self._model.path, now.machine, **self._model.options)):
                return
            size, kernel = spills.machine.ocm_size, spills.kernel
        else:
            roomy = now.machine.with_settings(ocm_size=ENDLESS_MEMORY["ocm_size"])
            kernel = rewrites.drop_round_trip(now.kernel, "load *", machine=roomy)
            if kernel.footprint("ocm") <= size:
                return  # the search makes that change
            size = -(-kernel.footprint("ocm") // _MEBIBYTE) * _MEBIBYTE
        names = _quoted(list(dict.fromkeys(self._tensor[at] for at in stores)))
        what = f"results that OCM cannot hold, to DDR and back: {names}"
        change = f"Use an OCM that holds them: --set ocm_size={size // _MEBIBYTE}MB. {_MACHINE}"
        evidence = self._seen(stalls, stores + loads, what)
        yield self._choice("spill", stalls, evidence, change, kernel, ocm_size=size)

    def _packing(self) -> Iterator[Choice]:
        """Where loading takes longer than computing, no schedule hides the weights."""
        now, loads = self._now, self._copies(p.Load, "constant")
        if self._is_memory_bound and (stalls := self._notable_waits(loads)):
            kernel = rewrites.pack_weights(now.kernel, now.named(loads), machine=now.machine)
            change = (
                "Quantize the weights to half their bits, which is lossy: "
                f"rewrites.pack_weights(kernel). {_NUMBERS} Unpacking is assumed to take "
                f"{UNPACK_CYCLES} ALU cycles a byte on each PE."
            )
            evidence = self._seen(stalls, loads, "weights")
            yield Choice("packing", stalls, evidence, change, KernelEdit(kernel))

    def _batch(self) -> Iterator[Choice]:
        from gpnpu_perf.npu.compiler.pipeline import batch_axis

        model, loads = self._model, self._copies(p.Load, "constant")
        if model and (stalls := self._notable_waits(loads)):
            axis, batch = batch_axis(model.path), 2 * model.batch
            dims = {**(model.options.get("dims") or {}), axis: batch}
            kernel = model.compiled(self._now.machine, dims=dims)
            if kernel.batch == batch:
                change = (
                    f"Share them among twice the batch: --dim {shlex.quote(f'{axis}={batch}')}. "
                    "The saving is for as many inferences as now, and each waits longer."
                )
                evidence = self._seen(stalls, loads, f"weights, for a batch of {model.batch:,}")
                yield Choice("batch", stalls, evidence, change, KernelEdit(kernel, runs=2))

    @property
    def _is_memory_bound(self) -> bool:
        return self._now.floors["DDR reads"] > self._now.floors["compute"]

    def _copies(self, kind: type[p.Transfer], purpose: p.Purpose) -> list[int]:
        return [at for at in self._now.positions_of(kind) if self._purpose[at] == purpose]

    def _with_writes(self, stores: Sequence[int]) -> list[int]:
        """Also the writes that bring their bytes to OCM."""
        now = self._now
        writes = (at for at in map(now.producer, stores) if isinstance(now.program[at], p.Write))
        return [*stores, *{at for at in writes if at >= 0}]

    def _nbytes(self, copies: Sequence[int]) -> int:
        return sum(self._now.copy_at(at).nbytes for at in copies)

    def _notable_waits(self, copies: Sequence[int]) -> list[Stall]:
        stalls = sorted(stall for at in copies for stall in self._waits.get(at, ()))
        return stalls if total(stalls) >= LEAST_SHARE * self._now.cycles else []

    def _seen(self, stalls: Sequence[Stall], copies: Sequence[int], what: str) -> str:
        return f"The core waits {total(stalls):,} cycles for {self._nbytes(copies):,} B of {what}."

    def _retyped(self, option: str, names: Sequence[str], narrow: str) -> Kernel:
        assert self._model
        given = self._model.options.get(option)
        types = given if isinstance(given, Mapping) else {"": given} if given else {}
        changed: dict[str, Any] = {option: {**types, **dict.fromkeys(names, narrow)}}
        return self._model.compiled(self._now.machine, **changed)

    def _choice(
        self,
        kind: Kind,
        stalls: Sequence[Stall],
        evidence: str,
        change: str,
        kernel: Kernel,
        **settings: int,
    ) -> Choice:
        change = change if self._model else f"{change} {_FROM_A_TRACE}"
        return Choice(kind, stalls, evidence, change, KernelEdit(kernel, settings))


def _quoted(names: Sequence[str]) -> str:
    return listed((f"'{name}'" for name in names), most=2)


def _flags(flag: str, names: Sequence[str], value: str) -> str:
    return " ".join(f"{flag} {shlex.quote(f'{name}={value}')}" for name in names)
