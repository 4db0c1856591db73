"""Interpolated personalized gradient descent: Algorithm 1 of Allouah et al., NeurIPS 2024."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..context import Component, Context
from ..data.participation import honest_clients
from ..data.partitions import group_by_class, matching_sample
from ..engine.batches import Batch, Examples, Inputs, whole_batches
from ..engine.gradients import own_gradients, pair_gradients
from ..engine.noise import hashes
from ..geometry import all_finite
from ..seeds import derive, stream
from ..settings import PersonalizedSettings
from ..transfers import pick, upload
from .base import Metrics, Run, Simulation, finish_shared_call, timed
from .exchange import assumed_attackers, make_exchange
from .optimum import least_objective
from .registry import register
from .workbench import Workbench


class Descent(NamedTuple):
    """For some receivers: their losses before a step, and their weights after it."""

    losses: Tensor
    weights: Tensor


class PersonalizedRun(Run):
    """`weights` has a row for each of `ids`, the honest clients that receive gradients. The first `scored` count."""

    def __init__(self, config: PersonalizedSettings, bench: Workbench) -> None:
        super().__init__(config, config.rounds)
        self.config, self.bench, self.split = config, bench, bench.split(config)
        self.honest = torch.from_numpy(honest_clients(config.seed, config.clients, config.byzantine))
        self.honest_ids = self.honest.nonzero()[:, 0]
        keys = torch.tensor([derive(config.seed, "train", client) for client in range(config.clients)])
        self.everyone = whole_batches(bench.train, self.split.clients, upload(keys, bench.device))
        self.scored = config.scored_clients or len(self.honest_ids)
        # How many receivers fit in one call of the engine.
        self.capacity = bench.network.capacity(self.everyone.labels.shape[1], config.clients if config.lambda_ else 1)
        # A client's last bits depend on who shares its call, so a CPU makes each call as a full run does.
        trained = ceil(self.scored / self.capacity) * self.capacity if bench.network.on_cpu else self.scored
        self.ids = self.honest_ids[:trained]
        self.groups = [slice(first, first + self.capacity) for first in range(0, len(self.ids), self.capacity)]
        self.exchanges = [make_exchange(config) for _ in self.ids]  # each receiver has its own memory
        self.state["weights"] = bench.initial_weights(config.seed).repeat(len(self.ids), 1)
        self.scored_on, self.scored_examples = self._draw_test_sets()

    @property
    def weights(self) -> Tensor:
        return self.state["weights"]

    def parts(self) -> list[Component]:
        return list(self.exchanges)

    def batches(self, clients: Tensor | slice = slice(None)) -> Batch:
        """These clients' own data, with this round's random keys."""
        batch = self.everyone[clients if isinstance(clients, slice) else upload(clients, self.bench.device)]
        return replace(batch, keys=hashes(batch.keys, self.round, 1)[:, 0])

    def senders(self) -> Batch:
        """The data of those who compute a gradient in this round."""
        attack = self.exchanges[0].attack
        if not attack.trains(self.round):
            return self.batches(self.honest_ids)
        batch = self.batches()
        if (poison := attack.poison(self.round, self.bench.classes)) and not self.honest.all():
            bad = upload((~self.honest).nonzero()[:, 0], self.bench.device)
            inputs, labels, poisoned = batch.inputs.gathered(), batch.labels.clone(), batch[bad].poisoned(poison)
            inputs[bad], labels[bad] = poisoned.inputs.gathered(), poisoned.labels
            batch = replace(batch, inputs=Inputs.of(inputs), labels=labels)
        return batch

    def sources(self) -> Hashable:
        """Equal for runs whose gradients come from the same batches in this round, as across a grid of λ."""
        data = (self.seed, self.round, *(examples.tobytes() for examples in self.split.clients))
        if not self.config.lambda_:
            return data
        attack = self.exchanges[0].attack
        trains, poison = attack.trains(self.round), attack.poison(self.round, self.bench.classes)
        return data, trains, poison, None if trains and not poison else self.config.byzantine

    def descend(self, receivers: slice, losses: Tensor, gradients: Tensor) -> Descent:
        """From the receivers' gradients on every sender's data or, with λ = 0, on their own."""
        config, weights = self.config, self.weights[receivers]
        if config.weight_decay:
            gradients += config.weight_decay * (weights[:, None] if config.lambda_ else weights)
        if config.lambda_:
            losses, gradients = self._interpolate(receivers, losses, gradients)
        weights = weights - config.lr * gradients
        if config.radius:
            weights *= (config.radius / weights.double().norm(dim=1, keepdim=True)).clamp(max=1)
        return Descent(losses, weights)

    def take(self, steps: list[Descent]) -> Metrics:
        """Ends the round, with a step for each of the groups."""
        losses, weights = (torch.cat(parts) for parts in zip(*steps, strict=True))
        objective = losses[: self.scored].double().mean()
        if self.config.weight_decay:
            objective += self.config.weight_decay / 2 * self.weights[: self.scored].square().sum(1).double().mean()
        self.state.update(weights=weights, diverged=not all_finite(weights[: self.scored]))
        return {"objective": objective.item()}

    def _interpolate(self, receivers: slice, losses: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
        """For each receiver, (1 − λ) × its own + λ × the others', of the loss and of the gradient."""
        config, device = self.config, gradients.device
        count, senders, size = gradients.shape
        if senders < config.clients:
            silent = gradients.new_zeros(count, config.clients, size)
            gradients = silent.index_copy_(1, upload(self.honest_ids, device), gradients)
        else:
            losses = pick(losses, self.honest_ids, 1)
        own = pick(gradients.flatten(0, 1), torch.arange(count) * config.clients + self.ids[receivers])
        robust = self._exchange(receivers, gradients, own)
        loss = (1 - config.lambda_) * losses[:, receivers].diagonal() + config.lambda_ * losses.mean(1)
        return loss, (1 - config.lambda_) * own + config.lambda_ * robust

    def _exchange(self, receivers: slice, gradients: Tensor, own: Tensor) -> Tensor:
        context = Context(assumed_attackers(self.config), tuple(range(self.config.clients)), self.round, self.seed)
        exchanges, weights = self.exchanges[receivers], self.weights[receivers]
        if exchanges[0].can_share_call(gradients):
            return exchanges[0](gradients, self.honest, context).or_zero(weights)
        aggregates = []
        for row, client in enumerate(self.ids[receivers].tolist()):
            seed = derive(self.seed, "receiver", client)
            seen = replace(context, weights=weights[row], server_update=own[row], seed=seed, server_lr=self.config.lr)
            aggregates.append(exchanges[row](gradients[row], self.honest, seen).or_zero(own[row]))
        return torch.stack(aggregates)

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
        return source, upload(np.stack(sets), self.bench.device)

    def score(self) -> Metrics:
        if not (self.scored_now(self.config.evaluations) or self.finished):
            return {}
        network = self.bench.network
        by_group = [
            network.score(self.weights[g], *self.scored_on.gather(self.scored_examples[g])) for g in self.groups
        ]
        accuracies, losses = (torch.cat(parts)[: self.scored].cpu() for parts in zip(*by_group, strict=True))
        self.state["accuracies"] = accuracies.tolist()
        self.state["diverged"] |= not all_finite(losses)
        scores = {"accuracy": accuracies.mean(), "worst_accuracy": accuracies.min(), "loss": losses.mean()}
        return {name: value.item() for name, value in scores.items()}

    def result(self) -> dict[str, Any]:
        config, series = self.config, self.state["series"]
        if config.model.name == "logistic" and config.weight_decay and not config.radius:  # strongly convex
            honest = self.everyone[self.honest_ids]
            least = least_objective(self.bench.module(), honest, config.lambda_, config.weight_decay, self.scored)
            series["optimization_error"] = [None if value is None else value - least for value in series["objective"]]
        return super().result()

    def summary(self, series: dict[str, list[Any]]) -> Metrics:
        order = ("accuracy", "worst_accuracy", "loss", "objective", "optimization_error")
        own = zip(self.ids[: self.scored].tolist(), self.state["accuracies"], strict=True)
        return {
            **{name: series[name][-1] for name in order if name in series},
            **{f"accuracy_client_{client}": accuracy for client, accuracy in own},
        }


@register("personalized")
class Personalized(Simulation[PersonalizedRun]):
    settings, run_type = PersonalizedSettings, PersonalizedRun
    has_trusted_update = True  # the receiver's own gradient
    cpu_stack = 4

    @staticmethod
    def cost(config: PersonalizedSettings) -> float:
        honest = config.clients - config.byzantine
        return config.rounds * (1 if config.lambda_ else 0.2) * (config.scored_clients or honest) / honest

    def play_round(self, runs: list[PersonalizedRun]) -> list[Metrics]:
        return self.together(runs, _play, alike=PersonalizedRun.sources)

    def evaluate(self, runs: list[PersonalizedRun]) -> list[Metrics]:
        scores = []
        for run in runs:
            with timed([run]):
                scores.append(run.score())
        return scores


Call = list[tuple[PersonalizedRun, slice]]
"""Groups of receivers that share one call of the engine."""


def _play(runs: list[PersonalizedRun]) -> list[Metrics]:
    """A round of runs with the same `sources`."""
    with timed(runs):
        senders = runs[0].senders() if runs[0].config.lambda_ else None
    steps = defaultdict(list)
    for call in _calls(runs):
        for (run, _), step in zip(call, _steps(call, senders), strict=True):
            steps[run].append(step)
    with timed(runs):
        return [run.take(steps[run]) for run in runs]


def _calls(runs: list[PersonalizedRun]) -> list[Call]:
    """As few as fit in memory."""
    calls: list[Call] = []
    room = 0
    for run in runs:
        for group in run.groups:
            if len(run.ids[group]) > room:
                calls.append([])
                room = run.capacity
            calls[-1].append((run, group))
            room -= len(run.ids[group])
    return calls


def _steps(call: Call, senders: Batch | None) -> list[Descent]:
    """With no senders, each receiver has only its own data."""
    first, ids = call[0][0], [run.ids[group] for run, group in call]
    runs, sizes = [run for run, _ in call], [len(own) for own in ids]
    with timed(runs, sizes):
        weights = torch.cat([run.weights[group] for run, group in call])
        if senders is None:
            losses, gradients = own_gradients(first.bench.network, weights, first.batches(torch.cat(ids)))
        else:
            losses, gradients = pair_gradients(first.bench.network, weights, senders)
        finish_shared_call(runs, gradients)
    steps = []
    for (run, group), loss, gradient in zip(call, losses.split(sizes), gradients.split(sizes), strict=True):
        with timed([run]):
            steps.append(run.descend(group, loss, gradient))
    return steps
