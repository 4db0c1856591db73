"""Minibatch SGD for many jobs at once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np
import torch
from torch import Tensor

from .batches import Batch, Examples, minibatches
from .network import Network


@dataclass(frozen=True)
class Recipe:
    epochs: int = 5
    batch_size: int = 64
    lr: float = 0.1
    momentum: float = 0.5
    one_gradient: bool = False
    """Return the first minibatch's gradient instead of training."""


@dataclass(frozen=True)
class Job:
    weights: Tensor
    examples: np.ndarray
    key: int
    """Decides the shuffles and the dropout masks."""
    recipe: Recipe = Recipe()
    poison: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None = None

    def batches(self, data: Examples, others: Sequence["Job"] = (), width: int = 0) -> Iterator[Batch]:
        """The minibatches of this job, stacked with those of others that share its recipe and poison."""
        jobs, recipe = [self, *others], self.recipe
        keys = torch.tensor([job.key for job in jobs], device=data.labels.device)
        examples = [job.examples for job in jobs]
        width = width or len(self.examples)
        for batch in minibatches(data, examples, keys, recipe.epochs, recipe.batch_size, width):
            yield batch.poisoned(self.poison) if self.poison else batch


def train(network: Network, data: Examples, jobs: Sequence[Job]) -> Tensor:
    """Each job's update `[K, d]`: its weights before training minus its weights after."""
    alike = defaultdict(list)
    for position, job in enumerate(jobs):
        alike[job.recipe, job.poison, _width(network, job)].append(position)
    updates = data.inputs.new_empty(len(jobs), network.size)

    def fill(positions: list[int], width: int, chunk: slice) -> None:
        updates[positions[chunk]] = _train_stack(network, data, [jobs[p] for p in positions[chunk]], width)

    for (recipe, _, width), positions in alike.items():
        network.in_chunks(len(positions), partial(fill, positions, width), min(width, recipe.batch_size))
    return updates


def _width(network: Network, job: Job) -> int:
    """Padding to whole batches lets unequal clients share a stack and a compiled shape.

    Only our own layers are known to treat each example on its own, so that padding cannot reach the rest.
    """
    count = len(job.examples)
    if not network.stacks or network.path == "vmap":
        return count
    step = min(job.recipe.batch_size, 1 << (count - 1).bit_length())
    return ceil(count / step) * step


def _train_stack(network: Network, data: Examples, jobs: list[Job], width: int) -> Tensor:
    recipe = jobs[0].recipe
    start = torch.stack([job.weights for job in jobs])
    batches = jobs[0].batches(data, jobs[1:], width)
    parameters = {name: p.clone(memory_format=torch.contiguous_format) for name, p in network.split(start).items()}
    if recipe.one_gradient:
        return network.join(network.gradients(parameters, next(batches))[1])
    weights = list(parameters.values())
    velocity = [torch.zeros_like(weight) for weight in weights]
    for batch in batches:
        _, gradients = network.gradients(parameters, batch)
        torch._foreach_mul_(velocity, recipe.momentum)
        torch._foreach_add_(velocity, list(gradients))
        torch._foreach_add_(weights, velocity, alpha=-recipe.lr)
    return start.sub_(network.join(weights))
