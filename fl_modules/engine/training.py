"""Minibatch SGD for many jobs at once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np
import torch
from torch import Tensor

from ..transfers import upload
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
        keys = upload(torch.tensor([job.key for job in jobs]), data.labels.device)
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
        own = positions[chunk]
        results = _train_stack(network, data, [jobs[position] for position in own], width)
        updates.index_copy_(0, upload(torch.tensor(own), updates.device), network.join(results))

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
    batch_size = min(job.recipe.batch_size, 1 << (count - 1).bit_length())
    whole_batches = ceil(count / batch_size) * batch_size
    return min(whole_batches, ceil(count / 16) * 16) if network.path == "fused" else whole_batches  # a vector's lanes


def _train_stack(network: Network, data: Examples, jobs: list[Job], width: int) -> Sequence[Tensor]:
    """Each parameter's update."""
    recipe = jobs[0].recipe
    shared = all(job.weights is jobs[0].weights for job in jobs)
    start = jobs[0].weights.expand(len(jobs), -1) if shared else torch.stack([job.weights for job in jobs])
    batches, parameters = jobs[0].batches(data, jobs[1:], width), network.working_copy(start)
    if recipe.one_gradient:
        return network.gradients(parameters, next(batches))[1]
    weights = list(parameters.values())
    velocities = [torch.zeros_like(weight) for weight in weights]
    for batch in batches:
        for velocity, gradient in zip(velocities, network.gradients(parameters, batch)[1], strict=True):
            torch.add(gradient, velocity, alpha=recipe.momentum, out=velocity)
        torch._foreach_add_(weights, velocities, alpha=-recipe.lr)
    return [torch.sub(old, new, out=new) for old, new in zip(network.split(start).values(), weights, strict=True)]
