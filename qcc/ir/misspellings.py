"""The name that a user most likely meant, for error messages."""

import difflib
from collections.abc import Iterable


def closest(name: str, known: Iterable[str]) -> str | None:
    if len(name) > 100:
        return None
    candidates = sorted(set(known) - {name})
    same_letters = [other for other in candidates if other.lower() == name.lower()]
    close = same_letters or difflib.get_close_matches(name, candidates, n=1)
    return close[0] if close else None
