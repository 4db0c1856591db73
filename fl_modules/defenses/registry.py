"""The defenses' names, with their two shorthands: `ag_<mixer>` and `{chain: [...]}`."""

import inspect
from collections.abc import Mapping
from typing import Any

from ..errors import InputError
from ..plugins import exists, is_reference
from ..registry import Choice, Registry, Spec
from .adapters import as_rule
from .base import Mixer


class DefenseRegistry(Registry):
    def names(self) -> list[str]:
        plain = [name for name in self.factories if name not in ("ag", "chain")]
        return plain + [f"ag_{name}" for name in plain if _is_mixer(self.factories[name])]

    def resolve(self, spec: Spec) -> Choice:
        written = {"name": spec} if isinstance(spec, str) else spec
        if isinstance(written, Mapping):
            name = str(written.get("name"))
            if "chain" in written:
                written = {"name": "chain", **written}
            elif self._remembers(name):
                own = {key: written[key] for key in ("decay", "remembers", "label") if key in written}
                inner = {key: value for key, value in written.items() if key not in own}
                written = {"name": "ag", "defense": {**inner, "name": name[3:]}, **own}
        return super().resolve(written)

    def _remembers(self, name: str) -> bool:
        """Whether it is `ag_` before a mixer. A user's file may itself be named so."""
        if is_reference(name):
            return name.startswith("ag_") and not exists(name)
        return name.lower().startswith("ag_") and name.lower() in self.names()

    def _check(self, name: str, parameter: inspect.Parameter, value: Any) -> Any:
        if parameter.name == "chain":
            if not isinstance(value, list) or not value:
                raise InputError("chain must list at least one rule")
            links = [self.resolve(link) for link in value]
            return [rule for link in links for rule in link.options.get("chain", [link])]
        checked = super()._check(name, parameter, value)
        if name == "ag" and parameter.name == "defense" and not _is_mixer(checked.factory):
            raise InputError(f"ag wraps a filter or a mixer, and {checked.label} is neither")
        return checked

    def _label(self, name: str, changed: Mapping[str, Any]) -> str:
        if name == "chain":
            return "+".join(link.label for link in changed["chain"])
        if name == "ag":
            own = {key: value for key, value in changed.items() if key != "defense"}
            return super()._label(f"ag_{changed['defense'].label}", own)
        return super()._label(name, changed)


def _is_mixer(factory: object) -> bool:
    return isinstance(factory, type) and issubclass(factory, Mixer)


DEFENSES = DefenseRegistry("defense", adapt=as_rule)


@DEFENSES.register("chain")
def chain(chain: list[Any]) -> list[Any]:
    """Mixers applied in order, and at most one reducer after them."""
    return chain
