"""A contest: qcc and its peers do the same work, their results are compared, and they are timed in turns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks import agreement, timing
from benchmarks.data import Array, to_torch
from benchmarks.limits import Limit
from benchmarks.machine import OtherLoad
from benchmarks.results import Comparison, Entry, Outcome, describe_error
from benchmarks.rows import NotApplicable, Row, Setting
from benchmarks.timing import Call

# Does what a user would do only once, such as packing weights, and gives the call to time.
Contestant = Callable[[Setting], Call]
_LIMIT = "the limit"


@dataclass(frozen=True)
class Target:
    """qcc must be `factor` times as fast as the fastest of the peers whose results agree with its own."""

    factor: float | None
    peers: Mapping[str, Contestant]
    tolerance: float = 0.0  # see `agreement.compare`; 0 counts only exact peers
    shared: Callable[[list[Array]], list[Array]] = list  # the part of the results that should agree
    is_same_work: bool = True


@dataclass(frozen=True)
class Contest:
    ours: Contestant
    targets: Sequence[Target]
    repeats: int = 1  # each call does the row's work so often
    observe: Callable[[Any], Any] = lambda result: result  # turns a call's result into arrays, untimed
    expected: Callable[[], Array] | None = None  # the bits that qcc must give, where no peer does
    limit: Callable[[Setting], Limit] | None = None  # gives the last comparison
    review: Callable[[Outcome], None] | None = None  # sets the targets that depend on measurements


def timed_row(
    name: str,
    description: str,
    build: Callable[..., Contest],
    *case: Any,
    only_threads: int | None = None,
    is_in_grid: bool = False,
) -> Row:
    """Makes the row that runs the contest `build(*case)`."""
    contest = partial(build, *case)
    return Row(name, description, partial(_build_and_run, contest), only_threads, is_in_grid, build=contest)


def npu_tensors(setting: Setting, *arrays: Array) -> list[Any]:
    """Users of `qcc.npu` pass torch tensors. A run without the peers has no torch, and passes the arrays."""
    return [to_torch(array) if setting.with_peers else array for array in arrays]


def _build_and_run(build: Callable[[], Contest], setting: Setting) -> Outcome:
    return run(build(), setting)


def run(contest: Contest, setting: Setting) -> Outcome:
    calls: dict[str, Call] = {}

    def enter(name: str, contestant: Contestant) -> tuple[Entry, list[Array] | None]:
        try:
            call = contestant(setting)
            result = agreement.arrays_of(contest.observe(call()))
        except NotApplicable:
            return Entry(name), None
        except Exception as error:
            return Entry(name, error=describe_error(error)), None
        calls[name] = call
        return Entry(name), result

    ours, our_result = enter("qcc", contest.ours)
    our_result = our_result and agreement.snapshot(our_result)
    outcome = Outcome(ours, digest=agreement.digest(our_result) if our_result else "")
    if contest.expected and our_result and agreement.compare(our_result, [contest.expected()], 0) != "exact":
        ours.error = "its result is not exact"
    for target in contest.targets if setting.with_peers else ():
        comparison = Comparison(target.factor, [], needs_exact=not target.tolerance)
        for name, contestant in target.peers.items():
            peer, result = enter(name, contestant)
            if result or peer.error:
                comparison.peers.append(peer)
            if not target.is_same_work:
                peer.agreement = "exempt"
            elif our_result and result:
                parts = target.shared(our_result), target.shared(result)
                peer.agreement = agreement.compare(*parts, target.tolerance)
        if comparison.peers:
            outcome.comparisons.append(comparison)

    limit = contest.limit(setting) if contest.limit and setting.with_peers and not ours.error else None
    gauges = {_LIMIT: limit.gauge} if limit else {}
    load, pace = OtherLoad(), timing.BRIEF if setting.is_brief else timing.THOROUGH
    rounds = timing.interleave(calls, setting.seconds, _rivals(outcome), setting.threads > 1, pace, gauges)
    outcome.other_load = load.cores()
    for entry in outcome.entries:
        if entry.name in rounds:
            seconds, entry.spread, entry.is_disturbed = timing.summarise(rounds[entry.name])
            entry.value = seconds / contest.repeats
    if limit:
        seconds, spread, is_disturbed = timing.summarise(rounds[_LIMIT])
        entry = Entry(limit.name(seconds), seconds, spread, "exempt", is_disturbed=is_disturbed)
        outcome.comparisons.append(Comparison(limit.share, [entry]))
    if contest.review and setting.with_peers and not ours.error:
        contest.review(outcome)
    return outcome


def _rivals(outcome: Outcome) -> list[list[str]]:
    """Groups the peers, so that one that is wrong cannot end the timing of one that is right."""
    return [
        [peer.name for peer in comparison.peers if not peer.error and (peer.agreement == "wrong") == is_wrong]
        for comparison in outcome.comparisons
        for is_wrong in (False, True)
    ]
