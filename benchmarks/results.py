"""What was measured, and the JSON file that collects it from run to run."""

import json
import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

FORMAT_VERSION = 1

# A limit of the machine, or a peer that does other work, has no result to compare and is exempt.
Agreement = Literal["exact", "close", "wrong", "unchecked", "exempt"]


@dataclass
class Entry:
    """One contestant's seconds, bytes or relative error, or the exception that stopped it."""

    name: str
    value: float | None = None
    spread: float = 0.0  # between the rounds' quartiles, as a share of the value
    agreement: Agreement = "unchecked"  # of its result with qcc's
    error: str = ""
    is_disturbed: bool = False  # its threads waited for a core in nearly every round


@dataclass
class Comparison:
    """The least value among the peers that count, over qcc's, must reach `factor`."""

    factor: float | None  # None: shown for reference only
    peers: list[Entry]
    needs_exact: bool = False
    is_earlier: bool = False  # than the value of qcc's that it is shown beside

    def counts(self, peer: Entry) -> bool:
        allowed = ("exact", "exempt") if self.needs_exact else ("exact", "close", "exempt")
        return peer.value is not None and peer.agreement in allowed

    @property
    def best(self) -> Entry | None:
        return min(filter(self.counts, self.peers), key=lambda peer: peer.value or 0.0, default=None)


@dataclass
class Outcome:
    ours: Entry
    comparisons: list[Comparison] = field(default_factory=list)
    unit: Literal["seconds", "bytes", "error"] = "seconds"
    digest: str = ""  # of qcc's result
    other_load: float = 0.0  # the cores that other processes kept busy meanwhile
    versions: dict[str, str] = field(default_factory=dict)
    date: str = ""
    is_brief: bool = False

    @property
    def entries(self) -> list[Entry]:
        return [self.ours, *(peer for comparison in self.comparisons for peer in comparison.peers)]

    def ratio(self, comparison: Comparison) -> float | None:
        """Theirs over qcc's."""
        ours, best = self.ours, comparison.best
        if not best or best.value is None or ours.value is None or ours.error:
            return None
        return best.value / ours.value if ours.value else math.inf

    def with_peers_of(self, earlier: "Outcome") -> "Outcome":
        """Keeps the earlier peers for a run that had none, if its result has the bits that they checked."""
        if self.comparisons or not earlier.comparisons or not earlier.digest:
            return self
        ours = self.ours
        if not ours.error and self.digest != earlier.digest:
            ours = replace(ours, error="its result has changed since the peers checked it")
        comparisons = [replace(comparison, is_earlier=True) for comparison in earlier.comparisons]
        versions = earlier.versions | self.versions
        return replace(self, ours=ours, comparisons=comparisons, digest=earlier.digest, versions=versions)


@dataclass
class Results:
    machine: str
    outcomes: dict[tuple[str, int], Outcome] = field(default_factory=dict)  # by row and thread count

    def merge(self, row: str, threads: int, outcome: Outcome) -> None:
        earlier = self.outcomes.get((row, threads))
        self.outcomes[row, threads] = outcome.with_peers_of(earlier) if earlier else outcome

    def save(self, path: Path) -> None:
        rows = [{"row": row, "threads": n, **vars(outcome)} for (row, n), outcome in self.outcomes.items()]
        text = json.dumps({"version": FORMAT_VERSION, "machine": self.machine, "rows": rows}, default=vars)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.{os.getpid()}")
        draft.write_text(text + "\n", "utf-8")
        draft.replace(path)


def load(path: Path) -> Results:
    try:
        stored = json.loads(path.read_text("utf-8"))
        if stored["version"] != FORMAT_VERSION:
            raise ValueError(f"its version is {stored['version']}, not {FORMAT_VERSION}")
        outcomes = {(row.pop("row"), row.pop("threads")): _outcome(**row) for row in stored["rows"]}
        return Results(stored["machine"], outcomes)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a file of benchmark results: {error}") from None


def load_to_extend(path: Path, machine: str) -> Results:
    results = load(path) if path.exists() else Results(machine)
    if results.machine != machine:
        raise ValueError(
            f"{path} was measured on {results.machine}, and this is {machine}; "
            "delete it, or name another file with --results"
        )
    return results


def _outcome(ours: dict[str, Any], comparisons: list[dict[str, Any]], **rest: Any) -> Outcome:
    def comparison(peers: list[dict[str, Any]], **rest: Any) -> Comparison:
        return Comparison(peers=[Entry(**peer) for peer in peers], **rest)

    return Outcome(Entry(**ours), [comparison(**stored) for stored in comparisons], **rest)


def describe_error(error: BaseException) -> str:
    """Puts the error in one short line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:200]
