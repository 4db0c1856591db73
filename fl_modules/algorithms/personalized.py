"""Interpolated personalized gradient descent: Algorithm 1 of Allouah et al., NeurIPS 2024."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import settings
from ..context import Component, Context
from ..data.participation import honest_clients
from ..data.partitions import group_by_class, matching_sample
from ..engine.batches import Batch, Examples, Inputs, whole_batches
from ..engine.gradients import own_gradients, pair_gradients
from ..engine.noise import hashes
from ..geometry import all_finite
from ..seeds import derive, stream
from .base import Metrics, Run, Simulation
from .exchange import assumed_attackers, make_exchange
from .optimum import least_objective
from .workbench import Workbench


class PersonalizedRun(Run):
    """`weights` has a row for each honest client, in the order of their ids."""

    def __init__(self, config: settings.Personalized, bench: Workbench) -> None:
        super().__init__(config, config.rounds)
        self.config, self.bench, self.split = config, bench, bench.split(config)
        self.honest = torch.from_numpy(honest_clients(config.seed, config.clients, config.byzantine))
        self.ids = self.honest.nonzero()[:, 0]
        keys = [derive(config.seed, "train", client) for client in range(config.clients)]
        self.everyone = whole_batches(bench.train, self.split.clients, torch.tensor(keys, device=bench.device))
        self.honest_batch = self.everyone[self.ids]
        self.exchanges = [make_exchange(config) for _ in self.ids]  # each receiver has its own memory
        self.state["weights"] = bench.initial_weights(config.seed).repeat(len(self.ids), 1)
        self.scored_on, self.scored_examples = self._draw_test_sets()

    def parts(self) -> list[Component]:
        return list(self.exchanges)

    def step(self) -> Metrics:
        config, weights = self.config, self.state["weights"]
        if config.lambda_ == 0:
            losses, directions = own_gradients(self.bench.network, weights, self._rekeyed(self.honest_batch))
            directions += config.weight_decay * weights
        else:
            senders = self._senders()
            chunk = self.bench.network.capacity(senders.labels.shape[1], len(senders))
            parts = [self._interpolate(slice(i, i + chunk), senders) for i in range(0, len(weights), chunk)]
            losses, directions = (torch.cat(part) for part in zip(*parts, strict=True))
        objective = losses.double().mean() + config.weight_decay / 2 * weights.square().sum(1).double().mean()
        weights = weights - config.lr * directions
        if config.radius:
            weights *= (config.radius / weights.double().norm(dim=1, keepdim=True)).clamp(max=1)
        self.state.update(weights=weights, diverged=not all_finite(weights))
        return {"objective": objective.item()}

    def _interpolate(self, receivers: slice, senders: Batch) -> tuple[Tensor, Tensor]:
        """For each receiver, (1 − λ) × its own + λ × the others', of the loss and of the gradient."""
        config, weights = self.config, self.state["weights"][receivers]
        losses, gradients = pair_gradients(self.bench.network, weights, senders)
        if config.weight_decay:
            gradients += config.weight_decay * weights[:, None]
        if len(senders) < config.clients:
            silent = gradients.new_zeros(len(weights), config.clients, weights.shape[1])
            gradients = silent.index_copy_(1, self.ids.to(silent.device), gradients)
        else:
            losses = losses[:, self.ids]
        own = gradients[torch.arange(len(weights)), self.ids[receivers]]
        robust = self._exchange(receivers, gradients, own)
        loss = (1 - config.lambda_) * losses[:, receivers].diagonal() + config.lambda_ * losses.mean(1)
        return loss, (1 - config.lambda_) * own + config.lambda_ * robust

    def _exchange(self, receivers: slice, gradients: Tensor, own: Tensor) -> Tensor:
        context = Context(assumed_attackers(self.config), tuple(range(self.config.clients)), self.round, self.seed)
        exchanges, weights = self.exchanges[receivers], self.state["weights"][receivers]
        if exchanges[0].takes_batch(gradients):
            return exchanges[0](gradients, self.honest, context).or_zero(weights)
        aggregates = []
        for row, client in enumerate(self.ids[receivers].tolist()):
            seed = derive(self.seed, "receiver", client)
            seen = replace(context, weights=weights[row], server_update=own[row], seed=seed)
            aggregates.append(exchanges[row](gradients[row], self.honest, seen).or_zero(own[row]))
        return torch.stack(aggregates)

    def _senders(self) -> Batch:
        """The data of those who compute a gradient in this step."""
        attack = self.exchanges[0].attack
        if not attack.trains(self.round):
            return self._rekeyed(self.honest_batch)
        batch = self.everyone
        if (poison := attack.poison(self.round, self.bench.classes)) and not self.honest.all():
            inputs, labels, bad = batch.inputs.gathered(), batch.labels.clone(), ~self.honest
            poisoned = batch[bad].poisoned(poison)
            inputs[bad], labels[bad] = poisoned.inputs.gathered(), poisoned.labels
            batch = replace(batch, inputs=Inputs.of(inputs), labels=labels)
        return self._rekeyed(batch)

    def _rekeyed(self, batch: Batch) -> Batch:
        return replace(batch, keys=hashes(batch.keys, self.round, 1)[:, 0])

    def _draw_test_sets(self) -> tuple[Examples, Tensor]:
        """Each honest client is scored on examples with the class shares of its training data."""
        data, held_out = self.bench.data, self.split.validation
        if len(held_out):
            source, by_class = (
                self.bench.train,
                group_by_class(held_out, data.labels[held_out], self.bench.classes),
            )
        else:
            source = self.bench.test
            by_class = group_by_class(np.arange(len(source)), data.test_labels, self.bench.classes)
        sets = []
        for client in self.ids.tolist():
            own, random = data.labels[self.split.clients[client]], stream(self.seed, "test", client)
            sets.append(random.permutation(matching_sample(own, by_class, self.config.test_samples, random)))
        return source, torch.from_numpy(np.stack(sets)).to(self.bench.device)

    def score(self) -> Metrics:
        if not (self.scored_now(self.config.evaluations) or self.finished):
            return {}
        inputs, labels = self.scored_on.gather(self.scored_examples)
        accuracies, losses = self.bench.network.score(self.state["weights"], inputs, labels)
        self.state["accuracies"] = accuracies.tolist()
        self.state["diverged"] |= not all_finite(losses)
        scores = {"accuracy": accuracies.mean(), "worst_accuracy": accuracies.min(), "loss": losses.mean()}
        return {name: value.item() for name, value in scores.items()}

    def result(self) -> dict[str, Any]:
        config, series = self.config, self.state["series"]
        if config.model.name == "logistic" and config.weight_decay and not config.radius:  # strongly convex
            least = least_objective(self.bench.module(), self.honest_batch, config.lambda_, config.weight_decay)
            series["optimization_error"] = [None if value is None else value - least for value in series["objective"]]
        return super().result()

    def summary(self, series: dict[str, list[Any]]) -> Metrics:
        order = ("accuracy", "worst_accuracy", "loss", "objective", "optimization_error")
        own = zip(self.ids.tolist(), self.state["accuracies"], strict=True)
        return {
            **{name: series[name][-1] for name in order if name in series},
            **{f"accuracy_client_{client}": accuracy for client, accuracy in own},
        }


class Personalized(Simulation[PersonalizedRun]):
    def __init__(self, configs: Sequence[settings.Personalized], bench: Workbench) -> None:
        super().__init__([PersonalizedRun(config, bench) for config in configs], bench.network)

    def play_round(self, runs: list[PersonalizedRun]) -> list[Metrics]:
        return [run.step() for run in runs]

    def evaluate(self, runs: list[PersonalizedRun]) -> list[Metrics]:
        return [run.score() for run in runs]
