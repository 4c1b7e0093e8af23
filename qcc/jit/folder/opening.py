"""Opening a folder. Its source is the truth; its libraries only save building, where they fit."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from qcc._version import __version__
from qcc.codegen.standalone import manifest
from qcc.codegen.targets import TARGETS
from qcc.ir.errors import CompileError, Error, ToolchainError
from qcc.ir.machine import Specialization
from qcc.jit import native
from qcc.jit.build import Meanwhile
from qcc.jit.entry import Entry, EntryFacts
from qcc.jit.folder import files
from qcc.jit.folder.exports import spell
from qcc.jit.kernels import Instance, Kernels, Request
from qcc.jit.library import Library, foreign
from qcc.jit.locks import compiler_lock
from qcc.jit.system import SYSTEM
from qcc.jit.targets import missing_features, vouch_for
from qcc.jit.toolchain import available_compiler

if TYPE_CHECKING:
    from qcc.frontend import Program

# By checksum. They are never unloaded, so opening a folder again costs no more memory.
_libraries: dict[str, Library] = {}


class Folder:
    """What a folder held when it was opened. Opening it gives this process its runtime."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.library: Library | None = None
        self.fault = ""  # why there is no library
        with files.locked(path):
            self.manifest = self._read_manifest()
            try:
                self._offer_runtime()
                self.library = self._load(self.manifest["library"])[0]
            except (ToolchainError, OSError) as error:
                self.fault = str(error)
        if self.library and not native.knows_all_features():
            best = self.library.function(f"{self.manifest['name']}_target", "char *(*)(void)")()
            if best:
                vouch_for(foreign().string(best).decode())

    def program(self) -> Program:
        sources = {os.path.normpath(path): text for path, text in self.manifest["sources"]}
        with compiler_lock():
            from qcc.frontend import parse

            path, text = self.manifest["sources"][0]
            return parse(text, path, sources)

    def _read_manifest(self) -> manifest.Manifest:
        try:
            found = files.read_manifest(self.path)
        except OSError as error:
            raise ToolchainError(f"cannot read {self.path / manifest.FILE_NAME}: {error.strerror}") from None
        if found is None:
            raise CompileError(
                f"{self.path}: error: this folder has no {manifest.FILE_NAME}\n"
                "hint: name a .q file, or a folder that `qcc compile` wrote"
            )
        return found

    def _load(self, name: str) -> tuple[Library, bytes]:
        if not name.endswith(SYSTEM.linking.suffix):
            raise ToolchainError(f"{self.path} was built for another operating system")
        image = files.read_intact(self.path, self.manifest, name)
        if image is None:
            raise ToolchainError(f"{self.path / name} is missing, or has changed since qcc wrote it")
        key = self.manifest["files"][name]
        if key not in _libraries:
            _libraries.setdefault(key, Library(image))
        return _libraries[key], image

    def _offer_runtime(self) -> None:
        is_current = self.manifest["runtime_source"] == manifest.checksum(native.source().encode())
        native.offer(self._load(self.manifest["runtime"])[1], is_current)


class FolderKernels(Kernels):
    """A folder's kernels. With no target named, they are of the best built one that this CPU runs."""

    def __init__(self, folder: Folder, target_name: str | None, threads: int | None) -> None:
        super().__init__(folder.program(), target_name, threads)
        self._path = folder.path
        self._fault = folder.fault
        if folder.library is None:
            return
        built = folder.manifest["targets"]
        for name in [target_name] if target_name else TARGETS:
            if name in built and not missing_features(TARGETS[name]):
                self._target = TARGETS[name]
                self._adopt(folder.library, built[name], folder.manifest["release"])
                return
        wanted = target_name or "this CPU"
        self._fault = f"{folder.path} was built for {', '.join(built)}, and not for {wanted}"

    def _adopt(self, library: Library, records: Sequence[manifest.KernelRecord], release: str) -> None:
        if release != __version__ and available_compiler():
            return  # another release's kernels may have faults that this one has corrected
        for record in records:
            if release != __version__ and not self._still_fits(record):
                continue
            instance = self.instance(record["op"], record["statics"])
            wanted = Specialization((), frozenset(record["omitted"]), frozenset(record["bound"]))
            facts = EntryFacts(
                record["symbol"], record["failures"], record["kept_slots"], record["prepare_digest"]
            )
            self.entries[Request(instance, wanted)] = Entry(library, facts)

    def _still_fits(self, record: manifest.KernelRecord) -> bool:
        """Tells whether an op has kept its arguments. In this release's library it may have gained one."""
        try:
            op = self.op(self.instance(record["op"], record["statics"]))
        except (KeyError, Error):
            return False
        return manifest.spell_arguments(op) == record["arguments"]

    def entry(self, request: Request, meanwhile: Meanwhile = None) -> Entry:
        try:
            return super().entry(request, meanwhile)
        except ToolchainError as error:
            if available_compiler():
                raise
            raise ToolchainError(f"{self._lack(request)}\nIt cannot be built here: {error}") from None

    def _lack(self, request: Request) -> str:
        if self._fault:
            return f"{self._fault}; run `qcc compile` again"
        instance, bound = request.instance, request.specialization.bound
        spelling = spell(self, instance, bound)
        endings = [*self._chosen(instance), *["bound"] * bool(bound)] or ["plain"]
        name = "_".join([instance.op_name, *endings])
        return (
            f"{self._path} does not hold {spelling}; add this line to the program and compile it again:\n"
            f"    export {name} = {spelling}"
        )

    def _chosen(self, instance: Instance) -> list[str]:
        """Spells the compile-time values that are not the defaults, as parts of a name."""
        defaults = dict(self.instance(instance.op_name, {}).statics)
        values = [value for name, value in instance.statics if value != defaults.get(name)]
        return [str(value).replace("-", "minus") for value in values]
