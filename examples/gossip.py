"""Gossip averaging on a ring, with no server. Name it in a study as `algorithm: examples/gossip.py:Gossip`."""

from typing import Any

import torch
from pydantic import Field

from fl_modules import Context, LearningSettings, Run, Simulation
from fl_modules.algorithms.exchange import assumed_attackers, make_exchange
from fl_modules.algorithms.workbench import Workbench
from fl_modules.context import Component
from fl_modules.data.participation import honest_clients
from fl_modules.engine import Job, Recipe, train
from fl_modules.seeds import derive


class GossipSettings(LearningSettings):
    reach: int = Field(2, ge=1, description="The neighbours that a client hears on each side.")
    batch_size: int = Field(16, ge=1)


class GossipRun(Run):
    """Each client trains its own model for an epoch, and then defends against its neighbours' models."""

    def __init__(self, config: GossipSettings, bench: Workbench) -> None:
        super().__init__(config, config.rounds)
        self.config, self.bench, self.examples = config, bench, bench.split(config).clients
        self.honest = torch.from_numpy(honest_clients(config.seed, config.clients, config.byzantine))
        self.exchanges = [make_exchange(config) for _ in self.examples]
        self.state["weights"] = bench.initial_weights(config.seed).repeat(config.clients, 1)

    def parts(self) -> list[Component]:
        return list(self.exchanges)  # so that checkpoints hold their memories

    def play(self) -> dict[str, Any]:
        config, before = self.config, self.state["weights"]
        recipe = Recipe(epochs=1, batch_size=config.batch_size, lr=config.lr, momentum=0)
        keys = [derive(self.seed, "train", self.round, client) for client in range(config.clients)]
        jobs = [Job(*own, recipe) for own in zip(before, self.examples, keys, strict=True)]
        trained = before - train(self.bench.network, self.bench.train, jobs)
        after = trained.clone()
        for client in self.honest.nonzero()[:, 0].tolist():
            heard = sorted({(client + step) % config.clients for step in range(-config.reach, config.reach + 1)})
            f = assumed_attackers(config, int((~self.honest[heard]).sum()))
            context = Context(f, tuple(heard), self.round, derive(self.seed, "receiver", client), before[client])
            updates = before[client] - trained[heard]  # defenses take updates, here from the client's own model
            decision = self.exchanges[client](updates, self.honest[heard], context)
            after[client] = before[client] - decision.or_zero(before[client])
        self.state["weights"] = after
        return {"disagreement": after[self.honest].var(0).sum().item()}

    def score(self) -> dict[str, Any]:
        inputs, labels = self.bench.scored_on(self.bench.split(self.config))
        accuracies, losses = self.bench.network.score(self.state["weights"][self.honest], inputs[None], labels[None])
        self.state["diverged"] = not losses.isfinite().all()
        return {"accuracy": accuracies.mean().item()}

    def summary(self, series: dict[str, list[Any]]) -> dict[str, Any]:
        return {name: series[name][-1] for name in ("accuracy", "disagreement")}


class Gossip(Simulation[GossipRun]):
    settings, run_type = GossipSettings, GossipRun

    def play_round(self, runs: list[GossipRun]) -> list[dict[str, Any]]:
        return [run.play() for run in runs]

    def evaluate(self, runs: list[GossipRun]) -> list[dict[str, Any]]:
        return [run.score() for run in runs]
