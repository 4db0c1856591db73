"""The models' names."""

from ..errors import unknown
from ..plugins import is_reference
from ..registry import Factory, Registry
from .vision import torchvision_model, torchvision_names

Shape = tuple[int, ...]


class ModelRegistry(Registry):
    """Names that are not ours are looked up in torchvision, whose import takes seconds."""

    def _find(self, name: str) -> tuple[str, Factory]:
        if is_reference(name) or name.lower() in self.factories:
            return super()._find(name)
        if name.lower() not in (theirs := torchvision_names()):
            raise unknown("model", name, [*self.names(), *theirs])
        return name.lower(), torchvision_model(name.lower())


MODELS = ModelRegistry("model", given=("shape", "classes", "num_classes"))
