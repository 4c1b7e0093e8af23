import hashlib
import threading

import pytest

from benchmarks import timing


class Clock:
    """Moves only when a call says so."""

    def __init__(self):
        self.now, self.turns = 0.0, []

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
    monkeypatch.setattr(timing, "wait_for_parked_threads", lambda: clock.turns.append(None))
    return clock


def test_contestants_alternate_in_a_rotating_order(clock):
    timing.interleave({name: clock.call(name, 0.001) for name in "abc"}, seconds=0)
    assert "".join(clock.turns) == "abcbcacababcbca"


@pytest.mark.parametrize("seconds", [3e-6, 2e-3, 0.03, 0.4])
def test_a_round_gives_the_time_of_one_call(clock, seconds):
    rounds = timing.interleave({"a": clock.call("a", seconds)}, seconds=0)
    assert rounds["a"] == pytest.approx([seconds] * timing.LEAST_ROUNDS)


def test_waking_up_is_not_timed(clock):
    rounds = timing.interleave({"a": clock.call("a", 0.02, to_wake=0.01)}, seconds=0)
    assert rounds["a"] == pytest.approx([0.02] * timing.LEAST_ROUNDS)


def test_rounds_fill_the_time_given(clock):
    assert len(timing.interleave({"a": clock.call("a", 0.25)}, seconds=3)["a"]) == 12


def test_only_a_peer_far_behind_its_own_rivals_stops_early(clock):
    seconds = {"ours": 9, "best": 1, "near": 1.9, "far": 2.1, "apart": 9}
    calls = {name: clock.call(name, value) for name, value in seconds.items()}
    rounds = timing.interleave(calls, 0, rivals=[["best", "near", "far"], ["apart"], []])
    assert [name for name in rounds if len(rounds[name]) < timing.LEAST_ROUNDS] == ["far"]


def test_outliers_on_either_side_do_not_move_the_time():
    assert timing.summarise([10, 500, 10, 1, 10, 11, 11, 90, 10]) == pytest.approx((10, 0.1))


def test_a_busy_thread_is_waited_for_and_a_sleeping_one_is_not():
    stop = threading.Event()

    def spin():
        data = bytes(1 << 24)
        while not stop.is_set():
            hashlib.sha256(data)  # releases the GIL

    threads = [threading.Thread(target=stop.wait), threading.Thread(target=spin)]
    try:
        threads[0].start()
        timing.wait_for_parked_threads()
        threads[1].start()
        with pytest.raises(TimeoutError, match="still spin"):
            for _ in range(10_000):  # it may be caught waiting for the GIL
                timing.wait_for_parked_threads(timeout=0)
    finally:
        stop.set()
