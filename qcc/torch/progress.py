"""A progress bar that leaves the process as it was."""

import threading

from tqdm import tqdm  # type: ignore[import-untyped]


class Progress(tqdm):  # type: ignore[misc]
    """tqdm's own class starts a thread, and makes a lock that fixes multiprocessing's start method."""

    monitor_interval = 0


Progress.set_lock(threading.RLock())
