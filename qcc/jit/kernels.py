"""A program's instances and kernels, each made when first wanted."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from qcc.codegen.targets import Target
from qcc.ir.errors import ToolchainError
from qcc.ir.machine import Specialization
from qcc.ir.tensor import Op
from qcc.jit import build, cache, native
from qcc.jit.build import Meanwhile
from qcc.jit.entry import Entry, EntryFacts
from qcc.jit.locks import Lock, compiler_lock
from qcc.jit.signature import Static, Statics, freeze
from qcc.jit.targets import choose_target
from qcc.jit.toolchain import available_compiler

if TYPE_CHECKING:
    from qcc.frontend import Program
    from qcc.jit.sizes import Sizes

_SLOW_CHECK_SECONDS = 0.05


class Instance(NamedTuple):
    """An op with a value for each compile-time parameter, sorted by name. `Kernels.instance` makes one."""

    op_name: str
    statics: Statics


class Request(NamedTuple):
    """What one kernel is built for."""

    instance: Instance
    specialization: Specialization = Specialization()

    @property
    def spelling(self) -> object:
        """Has the same `repr` in every process."""
        facts = self.specialization
        return tuple(self.instance), facts.unit_axes, sorted(facts.omitted), sorted(facts.bound)


class Kernels:
    """One program's kernels. `entries` may be given some that were built elsewhere for the same target."""

    def __init__(self, program: Program, target_name: str | None, threads: int | None) -> None:
        self.program = program
        self.target_name = target_name
        self.threads = threads
        self.entries: dict[Request, Entry] = {}
        self.bound_before: dict[object, tuple[Sizes, Entry]] = {}
        self._ops: dict[Instance, Op] = {}
        self._preparers: dict[Request, Entry] = {}
        self._digests: dict[Request, str] = {}
        self._locks: dict[Request, Lock] = {}
        self._contexts: dict[bool, native.Context] = {}
        self._target: Target | None = None
        self._program_key = cache.key("program", cache.compiler_fingerprint(), list(program.sources.items()))

    @property
    def target(self) -> Target:
        if self._target is None:
            self._target = choose_target(self.target_name)
        return self._target

    def context(self, lasting: bool = False) -> native.Context:
        if lasting not in self._contexts:
            self._contexts.setdefault(lasting, native.Context(self.threads, lasting))
        return self._contexts[lasting]

    def check_program(self) -> None:
        """Raises the errors that no call could avoid. A long program that has none is remembered."""
        if cache.read(self._program_key):
            return
        start = time.thread_time()
        with compiler_lock():
            self.program.check()
        if time.thread_time() - start > _SLOW_CHECK_SECONDS:
            cache.write(self._program_key, cache.Entry(None))

    def instance(self, op_name: str, statics: Mapping[str, Static]) -> Instance:
        """Completes `statics` with the defaults of the rest."""
        declared = self.program.ops[op_name].statics
        defaults = {static.name: static.default for static in declared if static.default is not None}
        return Instance(op_name, freeze({**defaults, **statics}))

    def op(self, instance: Instance) -> Op:
        if instance not in self._ops:
            with compiler_lock():
                self._ops.setdefault(
                    instance, self.program.instantiate(instance.op_name, dict(instance.statics))
                )
        return self._ops[instance]

    def entry(self, request: Request, meanwhile: Meanwhile = None) -> Entry:
        if request not in self.entries:
            with self._locks.setdefault(request, Lock()).held():
                self.precompile([request], meanwhile)
        return self.entries[request]

    def precompile(self, requests: Sequence[Request], meanwhile: Meanwhile = None) -> None:
        """Builds the missing kernels as one library, and caches them as one entry."""
        missing = [request for request in dict.fromkeys(requests) if request not in self.entries]
        if missing:
            self.entries.update(zip(missing, self._read_or_build(missing, meanwhile), strict=True))

    def preparer(self, request: Request, meanwhile: Meanwhile = None) -> Entry:
        """Gives an entry with the kernel's `prepare`. It may lack `run`, which is far slower to build."""
        with self._locks.setdefault(request, Lock()).held():
            if request not in self.entries and request not in self._preparers:
                key = self._key("prepare", [request])
                found = _read(key)
                if not found and available_compiler():
                    found = self._build(key, [self._job(request, with_run=False)], meanwhile)
                self._preparers[request] = found[0] if found else self.entry(request)
            return self.entries.get(request) or self._preparers[request]

    def prepare_digest(self, request: Request) -> str | None:
        """Finds the kernel's `prepare_digest`, at the cost of the passes alone."""
        if built := self.entries.get(request) or self._preparers.get(request):
            return built.facts.prepare_digest
        if request not in self._digests:
            key = self._key("digest", [request])
            found = cache.read(key)
            if found is None:
                program = build.plan(self._job(request, with_run=False), self.target)
                found = cache.Entry(build.describe("", program).prepare_digest)
                cache.write(key, found)
            self._digests[request] = str(found.facts)
        return self._digests[request]

    def _read_or_build(self, requests: Sequence[Request], meanwhile: Meanwhile) -> list[Entry]:
        key = self._key("kernels", requests)
        return _read(key) or self._build(key, [self._job(request) for request in requests], meanwhile)

    def _job(self, request: Request, with_run: bool = True) -> build.Job:
        return build.Job(self.op(request.instance), request.specialization, with_run=with_run)

    def _build(self, key: str, jobs: Sequence[build.Job], meanwhile: Meanwhile) -> list[Entry]:
        built = build.build(jobs, self.target, meanwhile)
        entries = built.load()  # first, so that what cannot be loaded is not kept
        cache.write(key, cache.Entry([dataclasses.asdict(facts) for facts in built.facts], built.image))
        return entries

    def _key(self, kind: str, requests: Sequence[Request]) -> str:
        native.build_in_background()  # before choosing the target, which may take the compiler too
        target = self.target
        return cache.key(
            kind,
            self._program_key,
            (target.name, target.flags, target.features, target.is_emulated),
            [request.spelling for request in requests],
        )


def _read(key: str) -> list[Entry] | None:
    if found := cache.read(key):
        with contextlib.suppress(ToolchainError):
            return build.Built(found.image, [EntryFacts(**facts) for facts in found.facts]).load()
    return None
