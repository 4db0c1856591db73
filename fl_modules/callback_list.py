"""A study's own Lightning callbacks, as one choice."""

from collections.abc import Mapping
from typing import Any

from .errors import InputError
from .registry import Choice, Factory, Registry


def _as_callback(found: Any) -> Factory:
    from lightning import Callback

    if not (isinstance(found, type) and issubclass(found, Callback)):
        raise InputError(f"{getattr(found, '__name__', found)} is not a subclass of lightning.Callback")
    return found


_CALLBACKS = Registry("callback", adapt=_as_callback)


def _listed(callbacks: list[Any]) -> list[Any]:
    return callbacks


def choose_callbacks(written: Any) -> Choice | None:
    """From one `file.py:Name`, a list of them, or the spec of an earlier choice."""
    if written is None or isinstance(written, Choice):
        return written
    if isinstance(written, Mapping) and written.get("name") == "listed":
        written = written["callbacks"]
    choices = [_CALLBACKS.resolve(own) for own in (written if isinstance(written, list) else [written])]
    return Choice("listed", {"callbacks": choices}, "+".join(choice.label for choice in choices), _listed)
