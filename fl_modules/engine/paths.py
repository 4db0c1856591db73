"""Three ways to run K copies of a module. Each maps inputs `[K, B, ...]` to logits `[K, classes, B]`.

They keep the module that they are given, in the mode that it is in.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call

from . import layers
from .layers import Backend, Parameters, per_model
from .noise import KeyedDropout, seed_torch
from .tracing import record, translate

Forward = Callable[[Parameters, Tensor, Tensor], Tensor]
_NARROW = 128  # channels


def fused(module: nn.Module, sample: Tensor, backend: Backend) -> Forward | None:
    """Our own stacked layers, for chains of convolution, pooling, ReLU, dropout and dense layers."""
    if backend == "triton":
        from . import gpu_kernels  # noqa: F401 (it registers its operators)
    chain = translate(module, sample, backend)
    return None if chain is None else partial(layers.run, chain)


def vmapped(module: nn.Module, sample: Tensor) -> Forward | None:
    """`torch.vmap` over the module itself, if it allows that."""
    batched = torch.vmap(_one_model(module, sample))

    def forward(parameters: Parameters, inputs: Tensor, keys: Tensor) -> Tensor:
        return batched(parameters, per_model(inputs, len(keys)).contiguous(), keys)

    try:
        own = {name: p[None] for name, p in module.named_parameters() if p.requires_grad}
        forward(own, sample[None], sample.new_zeros(1, dtype=torch.long))
    except RuntimeError:
        return None
    return forward


def looped(module: nn.Module, sample: Tensor) -> Forward:
    """One model after another. It takes any module."""
    call = _one_model(module, sample)
    layout = torch.channels_last if takes_channels_last(module, sample) else torch.contiguous_format

    def forward(parameters: Parameters, inputs: Tensor, keys: Tensor) -> Tensor:
        logits = []
        for model, (x, key) in enumerate(zip(per_model(inputs, len(keys)), keys, strict=True)):
            own = {name: p.squeeze(0) if len(p) == 1 else p[model] for name, p in parameters.items()}
            seed_torch(int(key), x.device)
            logits.append(call(own, x.contiguous(memory_format=layout), key))
        return torch.stack(logits)

    return forward


def _one_model(module: nn.Module, sample: Tensor) -> Forward:
    drops = module.training and any(call.name.startswith("dropout") for call in record(module, sample)[0])

    def call(parameters: Parameters, inputs: Tensor, key: Tensor) -> Tensor:
        with KeyedDropout(key) if drops else nullcontext():
            return functional_call(module, parameters, inputs).T

    return call


def takes_channels_last(module: nn.Module, sample: Tensor) -> bool:
    """It is the faster layout for narrow convolutions, but a module that flattens with `view` refuses it."""
    if any(p.dim() == 4 and len(p) > _NARROW for p in module.parameters()):
        return False
    try:
        record(module, sample.to(memory_format=torch.channels_last))
    except RuntimeError:
        return False
    return True
