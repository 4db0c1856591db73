"""Turns a name with options, as written in `params.yaml`, into a checked choice of component."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from .errors import InputError, unknown

Factory = Callable[..., Any]
F = TypeVar("F", bound=Factory)
Spec = str | Mapping[str, Any]


@dataclass(frozen=True)
class Choice:
    """A component with every option filled in. An option may hold further choices."""

    name: str
    options: dict[str, Any]
    label: str = field(compare=False)
    factory: Factory = field(compare=False, repr=False)

    def build(self, **given: Any) -> Any:
        return self.factory(**given, **self._options(Choice.build))

    def spec(self, labelled: bool = True) -> dict[str, Any]:
        """Plain data that resolves to this choice again."""
        label = {"label": self.label} if labelled else {}
        return {"name": self.name, **label, **self._options(lambda inner: inner.spec(labelled))}

    def walk(self) -> Iterator["Choice"]:
        yield self
        for value in self.options.values():
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, Choice):
                    yield from item.walk()

    def _options(self, convert: Callable[["Choice"], Any]) -> dict[str, Any]:
        def visit(value: Any) -> Any:
            if isinstance(value, list):
                return [visit(item) for item in value]
            return convert(value) if isinstance(value, Choice) else value

        return {name: visit(value) for name, value in self.options.items()}


class Registry:
    """The components of one kind. A component's options are the parameters of its class or function.

    `given` names the parameters that the caller supplies instead of the user. An option with
    the kind's own name holds another component of that kind, which is how wrappers are written.
    """

    def __init__(self, kind: str, given: tuple[str, ...] = ()) -> None:
        self.kind = kind
        self.given = given
        self.factories: dict[str, Factory] = {}

    def register(self, name: str) -> Callable[[F], F]:
        def add(factory: F) -> F:
            self.factories[name] = factory
            return factory

        return add

    def names(self) -> list[str]:
        return list(self.factories)

    def parameters(self, factory: Factory) -> dict[str, inspect.Parameter]:
        return {name: p for name, p in _parameters(factory).items() if name not in self.given}

    def choose(self, spec: Spec | Choice, options: Mapping[str, Any] | None = None) -> Choice:
        """Resolves a spec whose options may also come as a Python call's keywords."""
        if isinstance(spec, Choice):
            return spec
        if options:
            spec = {"name": spec, **options} if isinstance(spec, str) else {**spec, **options}
        return self.resolve(spec)

    def resolve(self, spec: Spec) -> Choice:
        written = {"name": spec} if isinstance(spec, str) else spec
        if not isinstance(written, Mapping) or not isinstance(written.get("name"), str):
            raise InputError(f"{spec!r} is neither a name nor a mapping with a 'name'")
        written = dict(written)
        name, label = written.pop("name"), written.pop("label", None)
        name, factory = self._find(name)
        parameters = self.parameters(factory)
        for option in written.keys() - parameters.keys():
            raise unknown(f"{name} option", option, parameters)
        options = {}
        for option, parameter in parameters.items():
            value = written.get(option, parameter.default)
            if value is parameter.empty:
                raise InputError(f"{name} needs the option {option!r}")
            options[option] = self._check(name, parameter, value)
        changed = {key: value for key, value in options.items() if value != parameters[key].default}
        return Choice(name, options, str(label or self._label(name, changed)), factory)

    def _find(self, name: str) -> tuple[str, Factory]:
        if name.lower() not in self.factories:
            raise unknown(self.kind, name, self.names())
        return name.lower(), self.factories[name.lower()]

    def _check(self, name: str, parameter: inspect.Parameter, value: Any) -> Any:
        if parameter.name == self.kind:
            return self.resolve(value)
        if parameter.annotation is parameter.empty:
            return value
        try:
            return _adapter(parameter.annotation).validate_python(value)
        except ValidationError as error:
            raise InputError(f"{name}'s {parameter.name} is {value!r}: {error.errors()[0]['msg']}") from None

    def _label(self, name: str, changed: Mapping[str, Any]) -> str:
        """The name, with the options that differ from their defaults."""
        parts = [
            value.label if isinstance(value, Choice) else f"{key}={str(value).removesuffix('.0')}"
            for key, value in changed.items()
        ]
        return f"{name}({', '.join(parts)})" if parts else name


@cache
def _parameters(factory: Factory) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(factory, eval_str=True).parameters
    return {name: p for name, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True))
