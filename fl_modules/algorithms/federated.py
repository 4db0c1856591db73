"""Federated averaging with a defense: Algorithm 1 of the AG paper."""

from collections.abc import Sequence
from itertools import chain
from math import isfinite
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..context import Context
from ..data.participation import cohort, honest_clients
from ..engine import Job, Recipe, train
from ..geometry import all_finite, finite_rows, is_finite
from ..means import RunningMeans
from ..seeds import derive
from ..settings import FederatedSettings
from ..transfers import download, pick, upload
from .base import Metrics, Observer, Run, Simulation, finish_shared_call, timed
from .exchange import assumed_attackers, make_exchange
from .honest_means import HonestMeans, mean_variances, records_variance
from .registry import register
from .workbench import Workbench

_SERVER = -1  # the id under which the server trains


class FederatedRun(Run):
    def __init__(self, config: FederatedSettings, bench: Workbench) -> None:
        super().__init__(config, config.rounds)
        self.config, self.bench = config, bench
        self.split = bench.split(config)
        self.honest = honest_clients(config.seed, config.clients, config.byzantine)
        # From the partition, so that no attacker can claim more.
        self.sizes = np.array([len(examples) for examples in self.split.clients])
        gradient = config.upload == "gradient"
        self.recipe = Recipe(config.local_epochs, config.batch_size, config.lr, config.momentum, gradient)
        self.server_lr = config.server_lr or (config.lr if gradient else 1.0)
        self.exchange = make_exchange(config)
        self.momenta = RunningMeans(config.client_momentum)
        self.honest_means = HonestMeans() if records_variance(config, bench.network.size) else None
        self.state.update(weights=bench.initial_weights(config.seed), stuck=False)

    @property
    def weights(self) -> Tensor:
        return self.state["weights"]

    def sample_clients(self) -> np.ndarray:
        stratified = self.config.sampling == "stratified"
        return cohort(self.seed, self.round, self.honest, self.config.participation, stratified)

    def jobs(self, clients: np.ndarray) -> dict[int, Job]:
        """The local training of this round, by client."""
        attack = self.exchange.attack
        poison = attack.poison(self.round, self.bench.classes)

        def job(client: int, examples: np.ndarray, honest: bool = True) -> Job:
            key = derive(self.seed, "train", self.round, client)
            return Job(self.weights, examples, key, self.recipe, None if honest else poison)

        training = clients if attack.trains(self.round) else clients[self.honest[clients]]
        jobs = {client: job(client, self.split.clients[client], self.honest[client]) for client in training.tolist()}
        return {**jobs, _SERVER: job(_SERVER, self.split.server)} if len(self.split.server) else jobs

    def aggregate(
        self, clients: np.ndarray, trained: list[int], updates: Tensor, observers: Sequence[Observer] = ()
    ) -> Metrics:
        """The server's half of a round. `updates` has a row for each of the `trained`."""
        if self.config.client_momentum:
            updates = self._with_momentum(updates, trained)
        server_update = None
        if trained[-1:] == [_SERVER]:
            trained, updates, server_update = trained[:-1], updates[:-1], updates[-1]
        uploads = updates.new_zeros(len(clients), updates.shape[1])
        uploads.index_copy_(0, upload(clients.searchsorted(trained), uploads.device), updates)
        honest = self.honest[clients]
        measured = self._inspect_honest(pick(uploads, honest.nonzero()[0]), clients[honest], observers)

        f = assumed_attackers(self.config, int((~honest).sum()))
        sizes = upload(self.sizes[clients], uploads.device).to(uploads) if self.config.weighting == "size" else None
        ids = tuple(clients.tolist())
        context = Context(
            f, ids, self.round, self.seed, self.weights, server_update, sizes=sizes, server_lr=self.server_lr
        )
        decision = self.exchange(uploads, torch.from_numpy(honest), context)
        if decision.aggregate is not None:
            self.state["weights"] = context.as_weights(decision.aggregate)
        known = download({"kept": decision.kept, **measured})
        return {**_detection(known.pop("kept"), clients, honest), "skipped": int(decision.aggregate is None), **known}

    def _with_momentum(self, updates: Tensor, clients: list[int]) -> Tensor:
        finite = finite_rows(updates)
        smoothed = self.momenta.add(updates[finite], [clients[row] for row in finite.tolist()])
        return updates.index_copy(0, finite, smoothed)

    def _inspect_honest(self, uploads: Tensor, clients: np.ndarray, observers: Sequence[Observer]) -> Metrics:
        """The run is stuck if none of the honest uploads is finite. Those that are go to the observers."""
        present = len(clients)
        if not all_finite(uploads):
            finite = finite_rows(uploads)
            uploads, clients = uploads[finite], clients[finite.cpu().numpy()]
        if present:
            self.state["stuck"] = not len(clients)
        measured: Metrics = {}
        for observe in observers:
            measured |= observe(self, uploads, clients.tolist())
        return measured

    def timing(self) -> Metrics:
        return {**super().timing(), "defense_seconds": self.exchange.seconds_per_decision}

    def summary(self, series: dict[str, list[Any]]) -> Metrics:
        def rate(kept: str, present: str) -> float | None:
            selects = None not in series[kept] and sum(series[present])
            return sum(series[kept]) / sum(series[present]) if selects else None

        return {
            **({"status": "diverged"} if self.state["stuck"] else {}),
            "accuracy": series["accuracy"][-1],
            "attackers_admitted": rate("attackers_admitted", "attackers_present"),
            "honest_kept": rate("honest_kept", "honest_present"),
            "loss": series["loss"][-1],
            **({"attack_success": series["attack_success"][-1]} if "attack_success" in series else {}),
            **mean_variances(series),
            "rounds_skipped": sum(series["skipped"]),
        }


@register("federated")
class Federated(Simulation[FederatedRun]):
    settings, run_type = FederatedSettings, FederatedRun
    cpu_stack = 6

    @staticmethod
    def cost(config: FederatedSettings) -> float:
        training = config.participation * (1 - 0.9 * config.byzantine / config.clients)
        return config.rounds * (0.02 + training * (config.local_epochs if config.upload == "update" else 0.1))

    @property
    def bench(self) -> Workbench:
        return self.runs[0].bench

    def play_round(self, runs: list[FederatedRun]) -> list[Metrics]:
        return self.together(runs, self._play, alike=lambda run: None)

    def evaluate(self, runs: list[FederatedRun]) -> list[Metrics]:
        due = [run for run in runs if run.scored_now(run.config.evaluations) or not all_finite(run.weights)]
        scores = self.together(due, self._score, alike=lambda run: run.split.validation.tobytes())
        by_run = dict(zip(due, scores, strict=True))
        return [by_run.get(run, {}) for run in runs]

    def _play(self, runs: list[FederatedRun]) -> list[Metrics]:
        with timed(runs):
            cohorts = [run.sample_clients() for run in runs]
            jobs = [run.jobs(clients) for run, clients in zip(runs, cohorts, strict=True)]
        with timed(runs, [sum(map(_examples_seen, own.values())) for own in jobs]):
            updates = train(self.bench.network, self.bench.train, list(chain(*(own.values() for own in jobs))))
            finish_shared_call(runs, updates)
        metrics = []
        for run, clients, own, rows in zip(runs, cohorts, jobs, updates.split([len(own) for own in jobs]), strict=True):
            with timed([run]):
                metrics.append(run.aggregate(clients, list(own), rows, self.observers))
        return metrics

    def _score(self, runs: list[FederatedRun]) -> list[Metrics]:
        bench = self.bench
        inputs, labels = bench.scored_on(runs[0].split)
        typical = bench.train.inputs[None]  # for BatchNorm, which would otherwise normalise a trigger away
        with timed(runs):
            weights = torch.stack([run.weights for run in runs])
            accuracies, losses = bench.network.score(weights, inputs[None], labels[None], typical)
            known = download({"accuracy": accuracies, "loss": losses, "finite": is_finite(weights)})
        scores = []
        for run, accuracy, loss, finite in zip(runs, known["accuracy"], known["loss"], known["finite"], strict=True):
            run.state["diverged"] = not (isfinite(loss) and finite)
            scores.append({"accuracy": accuracy, "loss": loss})
            with timed([run]):
                if goal := run.exchange.attack.goal(inputs, labels):
                    success, _ = bench.network.score(run.weights[None], goal[0][None], goal[1][None], typical)
                    scores[-1]["attack_success"] = success.item()
        return scores


def _examples_seen(job: Job) -> int:
    recipe, size = job.recipe, len(job.examples)
    return min(size, recipe.batch_size) if recipe.one_gradient else size * recipe.epochs


def _detection(flags: list[float] | None, clients: np.ndarray, honest: np.ndarray) -> Metrics:
    kept = None if flags is None else np.array(flags, dtype=bool)
    return {
        "attackers_present": int((~honest).sum()),
        "honest_present": int(honest.sum()),
        "attackers_admitted": None if kept is None else int((kept & ~honest).sum()),
        "honest_kept": None if kept is None else int((kept & honest).sum()),
        "attackers_left_out": None if kept is None else clients[~kept & ~honest].tolist(),
        "honest_left_out": None if kept is None else clients[~kept & honest].tolist(),
    }
