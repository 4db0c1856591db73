"""`torch.compile` where it works, and the same function uncompiled where it does not."""

import warnings

import torch
from torch import Tensor

from .layers import Parameters
from .paths import Forward


def compiled(forward: Forward, graphed: bool = False) -> Forward:
    """With `graphed`, a step replays a CUDA graph, and overwrites the results of the step before."""
    # Each model, precision and batch shape is another version of the same code object.
    torch.compiler.config.recompile_limit = 64
    current = torch.compile(forward, mode="reduce-overhead" if graphed else None)

    def call(parameters: Parameters, inputs: Tensor, keys: Tensor) -> Tensor:
        nonlocal current
        if graphed:
            torch.compiler.cudagraph_mark_step_begin()
        try:
            return current(parameters, inputs, keys)
        except torch._dynamo.exc.TorchDynamoException as error:  # no Triton, no compiler, or too old a card
            warnings.warn(f"torch.compile failed, so training runs uncompiled: {error}", stacklevel=1)
            current = forward
            return forward(parameters, inputs, keys)

    return call
