"""Errors whose message says all that a user needs, and which are shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError


class InputError(ValueError):
    """A setting, name or file that cannot be used."""


class NotApplicableError(InputError):
    """A rule that cannot be computed at this n and f."""


class AbsentDataError(InputError):
    """A dataset that is not on this machine."""


class TrainingError(Exception):
    """Some runs failed. The message says which, and why."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    names = sorted(known)
    if nearest := get_close_matches(str(name).lower(), names, n=1):
        return InputError(f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?")
    return InputError(f"unknown {kind} {name!r}; known: {', '.join(names) or 'there are none'}")


def explain(error: ValidationError) -> InputError:
    """The first fault, starting with its key."""
    fault = error.errors()[0]
    key = f"{fault['loc'][0]}: " if fault["loc"] else ""
    if fault["type"] == "value_error":
        return InputError(f"{key}{fault['ctx']['error']}")
    if fault["type"] == "missing":
        return InputError(f"{key}is missing")
    return InputError(f"{key}{fault['input']!r:.80} {fault['msg'].removeprefix('Input ')}")
