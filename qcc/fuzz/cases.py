"""A case: a program with all that was drawn for it. It is saved as a `.q` file that names the rest."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from random import Random

from qcc.frontend import parse
from qcc.fuzz.builds import Build
from qcc.fuzz.generator import LARGE, OP_NAME, family_of, generate_program
from qcc.ir.dimensions import dims_given
from qcc.ir.errors import ArgumentError
from qcc.ir.machine import Specialization
from qcc.ir.tensor import Op, Role, Tensor
from qcc.jit.build import Job
from qcc.passes.pipeline import OPTIONAL

FORMAT_VERSION = 1
_MARK = "# qcc fuzz case "
_WEIGHT_NAMES = ("w", "s", "zero")


@lru_cache(maxsize=64)
def _instance(text: str) -> Op:
    return parse(text).instantiate(OP_NAME)


@dataclass(frozen=True)
class Case:
    seed: int
    text: str
    build: Build
    specialization: Specialization = field(default_factory=Specialization)
    disabled: frozenset[str] = frozenset()
    is_large: bool = False  # so it runs at real sizes, through the Python API

    @property
    def job(self) -> Job:
        """Gives what to compile, without the choices that no longer fit a text that was shrunk."""
        op, chosen = _instance(self.text), self.specialization
        tensors = {tensor.name: tensor for tensor in op.arguments}
        unit_axes = tuple(
            (name, axis)
            for name, axis in chosen.unit_axes
            if name in tensors and (axis or 0) < tensors[name].rank
        )
        omitted = frozenset(tensor.name for tensor in omissible(op)) & chosen.omitted
        bound = frozenset(name for name in chosen.bound if name in tensors)
        return Job(op, Specialization(unit_axes, omitted, bound), self.disabled)

    @property
    def conditions(self) -> str:
        build, chosen = self.build, self.specialization
        parts = [f"for {build.target_name} with {build.compiler_label}", *["at real sizes"] * self.is_large]
        parts += [
            f"stride 1 on {'no axis' if axis is None else f'axis {axis}'} of {name}"
            for name, axis in chosen.unit_axes
        ]
        for names, state in ((chosen.bound, "bound"), (chosen.omitted, "left out"), (self.disabled, "off")):
            parts += [f"{', '.join(sorted(names))} {state}"] * bool(names)
        return "; ".join(parts)

    def save(self, path: Path, remarks: str = "") -> None:
        chosen = self.specialization
        facts = {
            "version": FORMAT_VERSION,
            "seed": self.seed,
            "build": self.build,
            "unit_axes": dict(chosen.unit_axes),
            "omitted": sorted(chosen.omitted),
            "bound": sorted(chosen.bound),
            "disabled": sorted(self.disabled),
            "large": self.is_large,
        }
        comments = "".join(f"# {line}".rstrip() + "\n" for line in remarks.splitlines())
        path.write_text(f"{_MARK}{json.dumps(facts)}\n{comments}{self.text}", encoding="utf-8")


def read_case(path: Path) -> Case:
    try:
        first, *lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        facts = json.loads(first.removeprefix(_MARK))
        if facts["version"] != FORMAT_VERSION:
            raise ArgumentError(f"{path} has the format {facts['version']}, which needs a newer qcc")
        unit_axes = tuple(facts["unit_axes"].items())
        chosen = Specialization(unit_axes, frozenset(facts["omitted"]), frozenset(facts["bound"]))
        text = "".join(line for line in lines if not line.startswith("#"))
        if not re.search(rf"\bop\s+{OP_NAME}\b", text):
            raise ArgumentError(f"{path} has no op {OP_NAME}")
        build, disabled = Build(*facts["build"]), frozenset(facts["disabled"])
        return Case(int(facts["seed"]), text, build, chosen, disabled, bool(facts.get("large")))
    except ArgumentError:
        raise
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ArgumentError(f"{path} is not a case that `qcc fuzz` saved") from None


def draw_case(seed: int, build: Build, families: Collection[str] = ()) -> Case:
    text, is_large = generate_program(seed, families), family_of(seed, families) == LARGE
    return Case(seed, text, build.as_users_build() if is_large else build, is_large=is_large)


def with_choices(case: Case) -> Case:
    """Gives `case` with a binding, unit axes and switches drawn from its seed."""
    random, op = Random(f"choices {case.seed}"), case.job.op
    omitted = frozenset(tensor.name for tensor in omissible(op) if random.random() < 0.5)
    given = [tensor for tensor in op.arguments if tensor.name not in omitted]
    bound = _draw_bound([tensor for tensor in given if tensor.role is Role.INPUT], random)
    turned = [t for t in given if t.rank and not t.type.is_packed and t.name not in bound]
    unit_axes = []
    for tensor in turned if random.random() < 0.3 else ():
        axis = random.choice([*range(tensor.rank), *([] if tensor.role is Role.RESULT else [None])])
        unit_axes += [(tensor.name, axis)] if axis != tensor.rank - 1 else []
    # Without the grain, even small inputs are shared among threads.
    disabled = {"grain"} if random.random() < 0.85 else set()
    if random.random() < 0.08:
        disabled.add(random.choice(sorted(OPTIONAL)))
    chosen = Specialization(tuple(unit_axes), omitted, bound)
    return replace(case, specialization=chosen, disabled=frozenset(() if case.is_large else disabled))


def _draw_bound(inputs: list[Tensor], random: Random) -> frozenset[str]:
    """Mostly binds the weights of a product, as a user would, and else any inputs."""
    weights = [tensor for tensor in inputs if tensor.name.partition("_")[0] in _WEIGHT_NAMES]
    chance = random.random()
    if weights and chance < 0.6:
        return frozenset(tensor.name for tensor in weights)
    return frozenset(tensor.name for tensor in inputs if chance > 0.85 and random.random() < 0.6)


def omissible(op: Op) -> list[Tensor]:
    """Gives the tensors that have a default, and give no dimension that the others do not."""
    given = set(dims_given(tensor for tensor in op.params if tensor.default is None))
    return [t for t in op.params if t.rank and t.default is not None and given.issuperset(dims_given([t]))]
