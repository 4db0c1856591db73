"""`torch.compile` for a stacked forward pass, and what its failures look like."""

import sys
from collections.abc import Callable

import torch
from torch import Tensor

_MOST_GRAPHED = 32  # models; larger stacks keep the GPU busy without, and come in too many sizes to record each
_MOST_VERSIONS = 1024  # every model, precision and batch shape is a version of the same code object


def compiled(forward: Callable[..., Tensor], graphed: bool = False) -> Callable[..., Tensor]:
    """Its arguments are stacks. With `graphed`, small ones replay a CUDA graph, which overwrites its last results."""
    torch.compiler.config.recompile_limit = torch.compiler.config.accumulated_recompile_limit = _MOST_VERSIONS
    # Left to itself, it would take a second model for the first with other sizes, and make those variables too.
    plain = torch.compile(forward, dynamic=False, fullgraph=True)
    replayed = torch.compile(forward, dynamic=False, fullgraph=True, mode="reduce-overhead") if graphed else None

    def call(*stacks: Tensor) -> Tensor:
        for stack in stacks:
            torch._dynamo.maybe_mark_dynamic(stack, 0)
        if replayed and len(stacks[0]) <= _MOST_GRAPHED:
            torch.compiler.cudagraph_mark_step_begin()
            return replayed(*stacks)
        return plain(*stacks)

    return call


def is_compile_failure(error: Exception) -> bool:
    """Such as no Triton, no C compiler, or too old a card. The backward pass is compiled later, and fails alike."""
    kinds = {"torch._dynamo.exc": "TorchDynamoException", "triton.errors": "TritonError"}
    imported = tuple(getattr(sys.modules[module], kind) for module, kind in kinds.items() if module in sys.modules)
    return isinstance(error, imported)


def out_of_memory_behind(error: BaseException | None) -> BaseException | None:
    """The compiler runs kernels to tune them, and wraps whatever they raise."""
    while error and not isinstance(error, torch.OutOfMemoryError):
        error = getattr(error, "inner_exception", None) or error.__cause__
    return error
