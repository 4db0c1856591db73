"""`torch.compile` where it works, and the same function uncompiled where it does not."""

import warnings

import torch
from torch import Tensor

from .layers import Parameters
from .paths import Forward


def compiled(forward: Forward) -> Forward:
    # Each model, precision and batch shape is another version of the same code object.
    torch.compiler.config.recompile_limit = 64
    current = torch.compile(forward)

    def call(parameters: Parameters, inputs: Tensor, keys: Tensor) -> Tensor:
        nonlocal current
        try:
            return current(parameters, inputs, keys)
        except torch._dynamo.exc.TorchDynamoException as error:  # no Triton, no compiler, or too old a card
            warnings.warn(f"torch.compile failed, so training runs uncompiled: {error}", stacklevel=1)
            current = forward
            return forward(parameters, inputs, keys)

    return call
