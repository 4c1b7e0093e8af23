"""Making a folder's files, in memory."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from qcc._version import __version__
from qcc.codegen.prelude import HEADERS
from qcc.codegen.standalone import bundle, manifest
from qcc.codegen.standalone.interface import Function
from qcc.codegen.target import BASE_FLAGS
from qcc.codegen.targets import Target
from qcc.frontend.modules import STD_FOLDER
from qcc.ir.loops import Kernel
from qcc.ir.machine import Specialization
from qcc.ir.storage import pack
from qcc.ir.tensor import Op
from qcc.jit import build, native
from qcc.jit.folder.exports import Export, spell
from qcc.jit.kernels import Kernels
from qcc.jit.locks import compiler_lock
from qcc.jit.sizes import Sizes, inputs_of
from qcc.jit.system import SYSTEM
from qcc.jit.toolchain import find_compiler


def file_names(library: str) -> tuple[str, str, str]:
    return f"{library}.c", f"{library}.h", f"{SYSTEM.linking.prefix}{library}{SYSTEM.linking.suffix}"


def _describe(kernels: Kernels, library: str, export: Export) -> Function:
    op, doc = kernels.op(export.instance), kernels.program.ops[export.instance.op_name].doc
    spelling = spell(kernels, export.instance, export.bound)
    comment = doc.rpartition("\n\n")[0]  # without the signature that ends it
    return Function(library, export.name, op, export.bound, spelling, comment, _fillers(op))


def make_files(
    kernels: Kernels, library: str, exports: Sequence[Export], targets: Sequence[Target]
) -> dict[str, bytes]:
    """Builds the files, and gives them by name with the manifest last. `targets` come best first."""
    compiler = find_compiler()
    with compiler_lock():
        functions = [_describe(kernels, library, export) for export in exports]
        lowered = [_Lowered(target, exports, functions) for target in targets]
        text = bundle.print_bundle(library, functions, [each.section for each in lowered], _runtime())
    source_file, header_file, library_file = file_names(library)
    linking = SYSTEM.linking
    runtime_file = f"qcc-python{linking.suffix}"
    flags = [
        *BASE_FLAGS,
        *linking.runtime_flags,
        *(flag.format(library_file) for flag in linking.naming_flags),
    ]
    files = {
        source_file: text.source.encode(errors="replace"),
        header_file: text.header.encode(errors="replace"),
        library_file: compiler.build_library(text.source, flags, library_file),
        runtime_file: compiler.build_library(native.source(), native.FLAGS),
    }
    summary = manifest.Manifest(
        format=manifest.FORMAT,
        release=__version__,
        name=library,
        files={name: manifest.checksum(content) for name, content in files.items()},
        library=library_file,
        runtime=runtime_file,
        runtime_source=manifest.checksum(native.source().encode()),
        sources=_own_sources(kernels),
        targets={each.section.target.name: each.records for each in lowered},
    )
    return {**files, manifest.FILE_NAME: manifest.print_manifest(summary)}


def _own_sources(kernels: Kernels) -> list[list[str]]:
    """Lists the program's files, without the standard library's, which each release brings."""
    sources = [[path.replace(os.sep, "/"), text] for path, text in kernels.program.sources.items()]
    if Path(sources[0][0]).absolute().is_relative_to(STD_FOLDER):
        return sources
    return [source for source in sources if not Path(source[0]).is_relative_to(STD_FOLDER)]


def _runtime() -> bundle.Runtime:
    declaring = [*HEADERS, "standalone/call.h"]
    defining = [*declaring, *native.HOST_FILES, "standalone/call.c"]
    known, declared, defined = map(native.amalgamate, (HEADERS, declaring, defining))
    return bundle.Runtime(declared.removeprefix(known), defined.removeprefix(declared))


def _fillers(op: Op) -> dict[str, int]:
    """Gives eight bytes of each constant default. C has to pass a tensor whose default is not constant."""
    sizes, fillers = Sizes(op, {}, {}, {}), {}
    for tensor in op.params:
        if tensor.rank and tensor.default is not None and not inputs_of(tensor.default):
            row = pack(tensor.type, np.full(64, sizes.default_code(tensor)))
            fillers[tensor.name] = int.from_bytes(row.tobytes()[:8], "little")
    return fillers


class _Lowered:
    """One target's kernels: for each export, with its optional tensors all given, and all left out."""

    def __init__(self, target: Target, exports: Sequence[Export], functions: Sequence[Function]) -> None:
        self._target = target
        self._kernels: dict[str, Kernel] = {}
        self.records: list[manifest.KernelRecord] = []
        choices = [self._choice(*pair) for pair in zip(exports, functions, strict=True)]
        self.section = bundle.Section(target, self._kernels, choices)

    def _choice(self, export: Export, function: Function) -> bundle.Choice:
        optional = frozenset(t.name for t in function.op.params if t.rank and t.default is not None)
        free, fixed = optional - export.bound, optional & export.bound
        # C writes out the defaults of bound tensors, but Python's `bind` leaves them out.
        omissions = dict.fromkeys([frozenset[str](), free, fixed, optional])
        records = {omitted: self._lower(export, function, omitted) for omitted in omissions}
        full, bare = records[frozenset()], records[free]
        has_bare = (
            free and free <= function.fillers.keys() and bare["prepare_digest"] == full["prepare_digest"]
        )
        return bundle.Choice(full["symbol"], bare["symbol"] if has_bare else None)

    def _lower(self, export: Export, function: Function, omitted: frozenset[str]) -> manifest.KernelRecord:
        bound = export.bound - omitted
        symbol = f"{function.name}_{self._target.name}_{len(self._kernels)}"
        job = build.Job(function.op, Specialization((), omitted, bound))
        program = build.plan(job, self._target)
        self._kernels[symbol] = build.lower(program, self._target)
        facts = build.describe(symbol, program)
        record = manifest.KernelRecord(
            op=export.instance.op_name,
            statics=dict(export.instance.statics),
            bound=sorted(bound),
            omitted=sorted(omitted),
            arguments=manifest.spell_arguments(function.op),
            symbol=symbol,
            failures=[list(failure) for failure in facts.failures],
            kept_slots=facts.kept_slots,
            prepare_digest=facts.prepare_digest,
        )
        self.records.append(record)
        return record
