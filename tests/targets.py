"""Lets a test run any target on any CPU."""

import qcc


def runnable(target):
    """Returns the name `target` if this CPU runs it, and otherwise the name of its emulated form."""
    return target if target in qcc.targets() else f"{target}:emulated"
