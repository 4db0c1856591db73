"""The plain loop: one client, the module itself and torch's own SGD. It is the oracle for every path."""

from contextlib import nullcontext
from copy import deepcopy

import torch
from torch import Tensor, nn

from .batch_norm import LoneExample, needs_two_examples
from .batches import Examples
from .network import example_losses
from .noise import KeyedDropout, seed_torch
from .paths import flatten_weights, split, trained_shapes
from .training import Job


def train_one(module: nn.Module, data: Examples, job: Job) -> Tensor:
    module = deepcopy(module).to(job.weights.device).train()
    trained = [p for p in module.parameters() if p.requires_grad]
    for parameter, values in zip(trained, split(job.weights, trained_shapes(module)).values(), strict=True):
        parameter.detach().copy_(values)
    optimizer = torch.optim.SGD(trained, lr=job.recipe.lr, momentum=job.recipe.momentum)
    ends_alone = len(job.examples) % job.recipe.batch_size == 1
    for batch in job.batches(data, join_lone=ends_alone and needs_two_examples(module, data.inputs[:2].contiguous())):
        optimizer.zero_grad()
        seed_torch(int(batch.keys[0]), job.weights.device)
        with KeyedDropout(batch.keys[0]), LoneExample() if len(job.examples) == 1 else nullcontext():
            logits = module(batch.inputs.gathered()[0].contiguous())
        example_losses(logits.T[None], batch.labels).mean().backward()
        if job.recipe.one_gradient:
            return torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in trained])
        optimizer.step()
    return job.weights - flatten_weights(module)
