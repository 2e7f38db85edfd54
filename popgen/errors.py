"""The one exception that stands for a user's mistake, and what messages and notes share."""

from collections.abc import Iterable


class PopgenError(Exception):
    """A problem that the user can mend. The message names the file, the place and the cause."""


def is_warning(note: str) -> bool:
    """A note that bears on the estimates starts with this word, after any populations that it concerns."""
    return "Warning: " in note


def some(names: Iterable[str], limit: int = 8) -> str:
    """The first few names, for a message."""
    names = list(names)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(name[:60] for name in names[:limit]) + more
