import hashlib
import os
import threading

import pytest

from benchmarks import threads

DATA = bytes(1 << 24)


@pytest.fixture
def start():
    """Starts a thread that spins or sleeps until the test ends."""
    stop, started = threading.Event(), []

    def spin():
        while not stop.is_set():
            hashlib.sha256(DATA)  # releases the GIL

    def start(spins):
        started.append(threading.Thread(target=spin if spins else stop.wait))
        started[-1].start()
        return started[-1].native_id

    yield start
    stop.set()
    for thread in started:
        thread.join()


def test_a_busy_thread_is_waited_for_and_a_sleeping_one_is_not(start):
    start(spins=False)
    threads.wait_until_parked()
    start(spins=True)
    with pytest.raises(TimeoutError, match="still spin"):
        for _ in range(10_000):  # it may be caught waiting for the GIL
            threads.wait_until_parked(timeout=0)


def test_the_caller_has_its_core_to_itself_for_a_while(start):
    cores, worker = os.sched_getaffinity(0), start(spins=False)
    with threads.caller_apart():
        assert os.sched_getaffinity(0) == {min(cores)}
        assert os.sched_getaffinity(worker) == (cores - {min(cores)} or cores)
    assert os.sched_getaffinity(0) == os.sched_getaffinity(worker) == cores
