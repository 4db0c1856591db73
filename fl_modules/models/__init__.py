"""Plain modules, each defined once. A model takes the shape of one input and the number of classes."""

import torch
from torch import nn

from ..errors import InputError
from ..registry import Choice
from ..seeds import seeded_globals
from . import convolutional, dense  # noqa: F401 (they register)
from .registry import MODELS

__all__ = ["MODELS", "make_model"]


def make_model(choice: Choice, shape: tuple[int, ...], classes: int, seed: int = 0) -> nn.Module:
    with seeded_globals(seed):
        module = choice.build(shape=shape, classes=classes, num_classes=classes)
        if not isinstance(module, nn.Module):
            raise InputError(f"{choice.name} gave {type(module).__name__}, which is not an nn.Module")
        with torch.no_grad():  # also gives lazy layers their shapes
            logits = module.eval()(torch.zeros(2, *shape))
    if getattr(logits, "shape", None) not in ((2, classes), (2, 1 if classes == 2 else classes)):
        got = list(logits.shape) if isinstance(logits, torch.Tensor) else type(logits).__name__
        raise InputError(f"{choice.name} must map 2 inputs to logits [2, {classes}], but gave {got}")
    return module.train()
