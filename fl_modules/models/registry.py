"""The models' names."""

from ..registry import Registry

Shape = tuple[int, ...]
MODELS = Registry("model", given=("shape", "classes"))
