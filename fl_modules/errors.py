"""Errors whose message says all that a user needs, and which are shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError


class InputError(ValueError):
    """A setting, name or file that cannot be used."""


class SettingError(InputError):
    """One that a single setting is at fault for, so that its line can be found."""

    def __init__(self, setting: object, problem: object) -> None:
        super().__init__(setting, problem)
        self.setting, self.problem = str(setting), str(problem)

    def __str__(self) -> str:
        return f"{self.setting}: {self.problem}"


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
    """The first fault, with its setting where it has one."""
    fault = error.errors()[0]
    if fault["type"] == "value_error":
        problem = fault["ctx"]["error"]
    elif fault["type"] == "missing":
        problem = "is missing"
    else:
        problem = f"{fault['input']!r:.80} {fault['msg'].removeprefix('Input ')}"
    if fault["loc"]:
        return SettingError(fault["loc"][0], problem)
    return problem if isinstance(problem, InputError) else InputError(str(problem))
