"""Which targets can run here, and which one to use."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from qcc.codegen.targets import TARGETS, Target
from qcc.ir.errors import ArgumentError, ToolchainError
from qcc.jit import cache, native
from qcc.jit.system import SYSTEM
from qcc.jit.toolchain import available_compiler

_verdicts: dict[tuple[tuple[str, ...], str | None], bool] = {}
_vouched: set[str] = set()


def named_target(name: object) -> Target:
    """Finds the target called `name`, or with `:emulated` after it the portable form of that target."""
    if not isinstance(name, str) or name.removesuffix(":emulated") not in TARGETS:
        raise ArgumentError(f"there is no target {name!r}; the targets are {', '.join(TARGETS)}")
    return TARGETS.get(name) or TARGETS[name.removesuffix(":emulated")].emulated()


def target_in_environment() -> str | None:
    return os.environ.get("QCC_TARGET", "").strip() or None


def offered_targets() -> Iterator[Target]:
    """Yields the targets that the CPU, the system and the C compiler support, best first."""
    for target in TARGETS.values():
        if not missing_features(target) and (not target.features or _compiler_accepts(target.flags)):
            yield target


def choose_target(name: str | None) -> Target:
    if name is None:
        return next(offered_targets())
    target = named_target(name)
    _refuse_missing(target, missing_features(target))
    return target


def check_target(name: str) -> None:
    """Refuses a bad choice early. Without a compiler the CPU is unknown, and `interpret` still works."""
    target, missing = named_target(name), []
    with contextlib.suppress(ToolchainError):
        missing = missing_features(target)
    _refuse_missing(target, missing)


def vouch_for(name: str) -> None:
    """Takes an older folder's word that this CPU runs a target, when nothing can be built to find out."""
    _vouched.add(name)


def missing_features(target: Target) -> list[str]:
    if target.name in _vouched:
        return []
    if target.architecture not in (None, SYSTEM.architecture):
        return [f"the {target.architecture} instructions"]
    return [feature for feature in target.features if not native.cpu_has(feature)]


def _refuse_missing(target: Target, missing: list[str]) -> None:
    if missing:
        raise ToolchainError(
            f"this CPU cannot run the target {target.name}, since it lacks {', '.join(missing)}; "
            "choose one of qcc.targets()"
        )


def _compiler_accepts(flags: tuple[str, ...]) -> bool:
    """Tries the flags. With no working compiler the last verdict stands, so cached kernels are found."""
    compiler = available_compiler()
    identity = compiler.identity if compiler else None
    if (flags, identity) not in _verdicts:
        key = cache.key("accepts", flags)
        judge, verdict = (cache.read(key) or cache.Entry((None, True))).facts
        if compiler and judge != identity:
            accepts = compiler.accepts(flags)
            if accepts or compiler.accepts(()):
                verdict = accepts
                cache.write(key, cache.Entry((identity, verdict)))
        _verdicts[flags, identity] = verdict
    return _verdicts[flags, identity]
