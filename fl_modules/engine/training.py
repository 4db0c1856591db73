"""Minibatch SGD for many jobs at once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..transfers import upload
from .batch_norm import check_batch_size
from .batches import Batch, Examples, batch_sizes, minibatches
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

    def batches(
        self, data: Examples, others: Sequence["Job"] = (), width: int = 0, join_lone: bool = False
    ) -> Iterator[Batch]:
        """The minibatches of this job, stacked with those of others that share its recipe and poison."""
        jobs, recipe = [self, *others], self.recipe
        keys = upload(torch.tensor([job.key for job in jobs]), data.labels.device)
        examples = [job.examples for job in jobs]
        sizes = batch_sizes(width or len(self.examples), recipe.batch_size, join_lone and not recipe.one_gradient)
        for batch in minibatches(data, examples, keys, recipe.epochs, sizes):
            yield batch.poisoned(self.poison) if self.poison else batch


def train(network: Network, data: Examples, jobs: Sequence[Job]) -> Tensor:
    """Each job's update `[K, d]`: its weights before training minus its weights after."""
    alike = defaultdict(list)
    for position, job in enumerate(jobs):
        alike[job.recipe, job.poison, network.padded(len(job.examples), job.recipe.batch_size)].append(position)
    updates = data.inputs.new_empty(len(jobs), network.size)

    def fill(positions: list[int], width: int, chunk: slice) -> None:
        own = positions[chunk]
        results = _train_stack(network, data, [jobs[position] for position in own], width)
        updates.index_copy_(0, upload(torch.tensor(own), updates.device), results)

    for (recipe, _, width), positions in alike.items():
        check_batch_size(recipe.batch_size, network.needs_two_examples)
        network.in_chunks(len(positions), partial(fill, positions, width), min(width, recipe.batch_size))
    return updates


def _train_stack(network: Network, data: Examples, jobs: list[Job], width: int) -> Tensor:
    """The one loop of every path. A path only maps weights to logits, so all else that a step does belongs here.

    That is a change to the batch, to the gradients `[K, d]` or to the weights `[K, d]`, in plain torch.
    """
    recipe, batches = jobs[0].recipe, jobs[0].batches(data, jobs[1:], width, network.needs_two_examples)
    start = torch.stack([job.weights for job in jobs])
    if recipe.one_gradient:
        return network.gradients(start, next(batches))[1]
    weights, velocity = start.clone(), torch.zeros_like(start)
    for batch in batches:
        _, gradients = network.gradients(weights, batch)
        torch.add(gradients, velocity, alpha=recipe.momentum, out=velocity)
        weights.add_(velocity, alpha=-recipe.lr)
    return start.sub_(weights)
