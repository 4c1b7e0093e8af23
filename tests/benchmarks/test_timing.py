import pytest

from benchmarks import threads, timing
from benchmarks.timing import Round


class Clock:
    """Moves only when a call says so."""

    def __init__(self):
        self.now, self.waited, self.turns = 0.0, 0.0, []

    def call(self, name, seconds, to_wake=0.0):
        def call():
            if self.turns[-1] is None:
                self.turns[-1] = name
                self.now += to_wake
            assert self.turns[-1] == name, "a turn began without a wait for the last one's threads"
            self.now += seconds

        return call


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(timing, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(timing, "process_time", lambda: clock.now - clock.waited)
    monkeypatch.setattr(threads, "wait_until_parked", lambda: clock.turns.append(None))
    monkeypatch.setattr(threads, "seconds_kept_waiting", lambda: clock.waited)
    return clock


def times(call):
    return [seconds for seconds, _ in timing.interleave({"a": call}, seconds=0)["a"]]


def test_contestants_alternate_in_a_rotating_order(clock):
    timing.interleave({name: clock.call(name, 0.001) for name in "abc"}, seconds=0)
    assert "".join(clock.turns) == "abcbcacababcbca"


def test_a_gauge_is_read_once_in_each_round(clock):
    readings = iter(range(1, 99))
    rounds = timing.interleave({"a": clock.call("a", 0.001)}, 0, gauges={"limit": readings.__next__})
    assert [seconds for seconds, _ in rounds["limit"]] == [1, 2, 3, 4, 5]
    assert clock.turns == ["a", None, None, "a"] * 2 + ["a", None]


@pytest.mark.parametrize("seconds", [3e-6, 2e-3, 0.03, 0.4])
def test_a_round_gives_the_time_of_one_call(clock, seconds):
    assert times(clock.call("a", seconds)) == pytest.approx([seconds] * timing.THOROUGH.least_rounds)


def test_waking_up_is_not_timed(clock):
    assert times(clock.call("a", 0.02, to_wake=0.01)) == pytest.approx([0.02] * timing.THOROUGH.least_rounds)


def test_a_cache_that_fills_slowly_is_given_time(clock):
    def call():
        clock.turns.append("a")
        clock.now += 0.002 if None in clock.turns[-11:] else 0.001

    assert times(call) == pytest.approx([0.001] * timing.THOROUGH.least_rounds)


def test_rounds_fill_the_time_given(clock):
    assert len(timing.interleave({"a": clock.call("a", 0.25)}, seconds=3)["a"]) == 12


def test_only_a_peer_far_behind_its_own_rivals_stops_early(clock):
    seconds = {"ours": 9, "best": 1, "near": 1.9, "far": 2.1, "apart": 9}
    calls = {name: clock.call(name, value) for name, value in seconds.items()}
    rounds = timing.interleave(calls, 0, rivals=[["best", "near", "far"], ["apart"], []])
    assert [name for name in rounds if len(rounds[name]) < timing.THOROUGH.least_rounds] == ["far"]


def test_a_long_call_that_is_ten_times_behind_is_timed_once(clock):
    seconds = {"ours": 1 / 64, "short": 0.5, "long": 2}
    rounds = timing.interleave({name: clock.call(name, value) for name, value in seconds.items()}, 0)
    assert {name: len(own) for name, own in rounds.items()} == {"ours": 5, "short": 5, "long": 1}


def test_a_brief_pace_drops_a_slow_peer_after_one_round(clock):
    calls = {name: clock.call(name, seconds) for name, seconds in (("best", 0.125), ("far", 0.375))}
    rounds = timing.interleave(calls, 0, [list(calls)], pace=timing.BRIEF)
    assert rounds == {"best": [Round(0.125)] * 3, "far": [Round(0.375)]}
    assert timing.summarise(rounds["far"]) == (0.375, 0, False)


def test_a_brief_pace_gives_long_calls_two_rounds(clock):
    assert timing.interleave({"a": clock.call("a", 2)}, 0, pace=timing.BRIEF) == {"a": [Round(2)] * 2}


def test_outliers_on_either_side_do_not_move_the_time():
    rounds = [Round(seconds) for seconds in (10, 500, 10, 1, 10, 11, 11, 90, 10)]
    assert timing.summarise(rounds) == (10, pytest.approx(0.1), False)


def test_disturbed_rounds_are_left_out_unless_too_few_others_remain():
    disturbed = [Round(80, True)] * 9
    assert timing.summarise([*disturbed, Round(1), Round(1)]) == (1, 0, False)
    assert timing.summarise([*disturbed, Round(1)]) == (80, 0, True)


@pytest.mark.parametrize(("is_threaded", "seconds"), [(False, 5), (True, 9)])
def test_a_peer_that_was_kept_waiting_is_marked_and_not_stopped(clock, is_threaded, seconds):
    def starved():
        clock.now += 9
        clock.waited += 4

    calls = {"calm": clock.call("calm", 1), "starved": starved}
    rounds = timing.interleave(calls, 0, [list(calls)], is_threaded)
    assert rounds == {"calm": [Round(1)] * 5, "starved": [Round(seconds, True)] * 5}
