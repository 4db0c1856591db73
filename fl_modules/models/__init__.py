"""Plain modules, each defined once. A model takes the shape of one input and the number of classes."""

import torch
from torch import nn

from ..registry import Choice
from . import convolutional, dense  # noqa: F401 (they register)
from .registry import MODELS

__all__ = ["MODELS", "make_model"]


def make_model(choice: Choice, shape: tuple[int, ...], classes: int, seed: int = 0) -> nn.Module:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return choice.build(shape=shape, classes=classes)
