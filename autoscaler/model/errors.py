"""The errors that reach a user as one message."""

from collections.abc import Iterable
from difflib import get_close_matches

KeyPath = tuple[str | int, ...]


class AutoscalerError(Exception):
    """The base class of this package's errors. The message says what failed and what to do."""


class BadInput(AutoscalerError, ValueError):
    """A file, an argument or a call is wrong. `at` holds the keys and indexes that lead to the wrong value."""

    def __init__(self, message: str, *at: str | int) -> None:
        super().__init__(message)
        self.at: KeyPath = at

    def under(self, *keys: str | int) -> "BadInput":
        return BadInput(str(self), *keys, *self.at)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A hint to append to a message, or nothing where no known word is near."""
    by_folded = {name.casefold(): name for name in sorted(known)}
    near = get_close_matches(word.casefold()[:100], by_folded, n=1, cutoff=0.7)
    return f" (did you mean {by_folded[near[0]]}?)" if near else ""


def shown(value: object) -> str:
    """A user's value as a message quotes it: short, and on one line."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    if isinstance(value, int) and abs(value) > 10**60:
        return "a huge number"
    text = "nothing" if value is None else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def describe_error(error: BaseException) -> str:
    return str(error) if isinstance(error, AutoscalerError) else f"{type(error).__name__}: {error}"
