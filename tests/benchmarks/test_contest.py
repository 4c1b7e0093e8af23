import numpy as np
import pytest

from benchmarks import agreement, contest, timing
from benchmarks.contest import Contest, Target
from benchmarks.limits import Limit
from benchmarks.rows import NotApplicable, Setting
from benchmarks.timing import Round

RIGHT = np.arange(1, 9, dtype=np.float32)


def giving(result):
    return lambda setting: lambda: result


def failing(setting):
    raise ImportError("no such\nlibrary")


@pytest.fixture
def run(monkeypatch):
    """Runs a contest in which each contestant takes the seconds given for its name."""

    def run(ours, targets, with_peers=True, options=(), **seconds):
        monkeypatch.setattr(
            timing, "interleave", lambda calls, *_: {n: [Round(seconds[n])] * 5 for n in calls}
        )
        return contest.run(Contest(ours, targets, **dict(options)), Setting(with_peers=with_peers))

    return run


def test_a_limit_is_the_lower_quartile_of_its_rounds_and_is_for_one_repeat():
    readings = iter([5, 1, 4, 2, 3])
    limit = Limit(0.8, readings.__next__, "at {:g}".format)
    outcome = contest.run(Contest(giving(RIGHT), [], repeats=7, limit=lambda _: limit), Setting(seconds=0))
    (comparison,) = outcome.comparisons
    assert (comparison.factor, comparison.best.name, comparison.best.value) == (0.8, "at 2", 2)


@pytest.mark.parametrize(("tolerance", "winner"), [(0, "exact"), (1e-3, "close")])
def test_the_fastest_peer_that_agrees_is_the_one_to_beat(run, tolerance, winner):
    results = {"slow": RIGHT, "exact": RIGHT, "close": np.nextafter(RIGHT, 9), "clips": RIGHT.clip(0, 6)}
    peers = {name: giving(result) for name, result in results.items()}
    outcome = run(giving(RIGHT), [Target(1, peers, tolerance)], qcc=1, slow=5, exact=4, close=3, clips=2)
    assert outcome.comparisons[0].best.name == winner


def test_a_peer_that_fails_is_recorded_and_the_rest_are_timed(run):
    outcome = run(giving(RIGHT), [Target(1, {"absent": failing, "here": giving(RIGHT)})], qcc=1, here=2)
    found = [(entry.value, entry.error) for entry in outcome.entries]
    assert found == [(1, ""), (None, "ImportError: no such library"), (2, "")]


def test_no_peer_counts_without_a_result_to_check_it_against(run):
    outcome = run(failing, [Target(1, {"peer": giving(RIGHT)})], peer=2)
    assert outcome.ours.error and outcome.comparisons[0].best is None


def test_a_peer_without_such_a_kernel_leaves_the_row(run):
    def lacking(setting):
        raise NotApplicable

    targets = [Target(1, {"lacking": lacking, "here": giving(RIGHT)}), Target(1, {"also": lacking})]
    outcome = run(giving(RIGHT), targets, qcc=1, here=2)
    assert [[peer.name for peer in each.peers] for each in outcome.comparisons] == [["here"]]


def test_the_time_is_for_one_of_a_calls_repeats(run):
    outcome = run(giving(RIGHT), [Target(1, {"peer": giving(RIGHT)})], options={"repeats": 4}, qcc=4, peer=8)
    assert [entry.value for entry in outcome.entries] == [1, 2]


@pytest.mark.parametrize(
    ("ours", "error"), [(RIGHT, ""), (np.nextafter(RIGHT, 9), "its result is not exact")]
)
def test_qcc_must_give_the_expected_bits(run, ours, error):
    assert run(giving(ours), [], options={"expected": lambda: RIGHT}, qcc=1).ours.error == error


def test_a_run_alone_starts_no_peer(run):
    outcome = run(giving(RIGHT), [Target(1, {"absent": failing})], with_peers=False, qcc=1)
    assert [entry.name for entry in outcome.entries] == ["qcc"]


def test_a_peer_cannot_agree_by_writing_over_our_result(run):
    shared = RIGHT.copy()
    peers = {"peer": lambda setting: lambda: np.negative(shared, out=shared)}
    assert run(giving(shared), [Target(1, peers)], qcc=1, peer=1).entries[1].agreement == "wrong"


@pytest.mark.parametrize(
    "theirs",
    [
        [RIGHT[None]],
        [RIGHT.view(np.int32)],
        [RIGHT, RIGHT],
        [RIGHT * np.nan],
        [RIGHT * np.inf],
        [RIGHT * 1.01],
    ],
)
def test_another_shape_type_or_value_is_wrong(theirs):
    assert agreement.compare([RIGHT], theirs, tolerance=1e-3) == "wrong"


def test_each_of_several_results_is_judged_on_its_own_scale():
    assert agreement.compare([RIGHT * 1e9, RIGHT], [RIGHT * 1e9, RIGHT * 2], tolerance=1e-3) == "wrong"
