"""Full-batch losses and gradients, for a model on its own data or on everyone's."""

import torch
from torch import Tensor

from .batches import Batch
from .network import Network


def own_gradients(network: Network, weights: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Model k on batch k: losses `[K]` and gradients `[K, d]`."""
    losses, gradients = weights.new_empty(len(weights)), torch.empty_like(weights)

    def work(chunk: slice) -> None:
        losses[chunk], gradients[chunk] = network.gradients(weights[chunk], batch[chunk])

    network.in_chunks(len(batch), work, batch.labels.shape[1])
    return losses, gradients


def pair_gradients(network: Network, weights: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Each of R models on each of S batches: losses `[R, S]` and gradients `[R, S, d]`."""
    models = len(weights)
    losses, gradients = (
        weights.new_empty(models, len(batch)),
        weights.new_empty(models, len(batch), network.size),
    )

    def work(chunk: slice) -> None:
        part = batch[chunk]
        loss, gradient = network.gradients(weights.expand(len(part), -1, -1).flatten(0, 1), part)
        losses[:, chunk] = loss.view(-1, models).T
        gradients[:, chunk] = gradient.unflatten(0, (-1, models)).transpose(0, 1)

    network.in_chunks(len(batch), work, batch.labels.shape[1], models)
    return losses, gradients
