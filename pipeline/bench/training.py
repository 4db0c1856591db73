"""Local training, and whole rounds, against the plain loop, `vmap` and ByzFL."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fl_modules.algorithms.federated import Federated
from fl_modules.algorithms.workbench import Workbench, resolve_precision
from fl_modules.data import Dataset
from fl_modules.engine import Examples, Job, Network, Recipe, train
from fl_modules.engine.network import Path, flatten_weights
from fl_modules.models import MODELS, make_model
from fl_modules.settings import parse_settings

from ..report.formats import markdown
from . import peer
from .timing import HAS_BYZFL, Bench

_GREY, _COLOUR = (1, 28, 28), (3, 32, 32)
_NETS = {"MNIST net": (_GREY, 600), "CIFAR net": (_COLOUR, 500)}
_HEADER = ["model", "method", "thousand samples/s", "× plain loop", "× ByzFL", "cold (s)", "peak (MB)"]


def _data(shape: tuple[int, ...], count: int, tests: int = 10) -> Dataset:
    random = np.random.default_rng(0)
    parts = [(random.standard_normal((n, *shape), np.float32), np.arange(n) % 10) for n in (count, tests)]
    return Dataset.of(parts[0], parts[1])


def _plain_loop(module: nn.Module, inputs: Tensor, labels: Tensor, recipe: Recipe) -> Tensor:
    local = deepcopy(module)
    optimizer = torch.optim.SGD(local.parameters(), recipe.lr, recipe.momentum)
    for _ in range(recipe.epochs):
        for batch in torch.randperm(len(labels), device=labels.device).split(recipe.batch_size):
            optimizer.zero_grad()
            F.cross_entropy(local(inputs[batch]), labels[batch]).backward()
            optimizer.step()
    return flatten_weights(module) - flatten_weights(local)


def _train(
    bench: Bench, title: str, spec: Any, shape: tuple[int, ...], size: int, recipe: Recipe, small_net: bool
) -> list[list[str]]:
    module = make_model(MODELS.resolve(spec), shape, 10).to(bench.device)
    made = _data(shape, 10 * size)
    data, weights = Examples(made.inputs, made.labels, bench.device), flatten_weights(module)
    inputs, samples = data.inputs[:size].contiguous(), size * recipe.epochs
    rivals: dict[str, tuple[int, Callable[[], object]]] = {}
    rivals["plain loop"] = 1, partial(_plain_loop, module, inputs, data.labels[:size], recipe)
    if HAS_BYZFL and small_net:
        rivals["ByzFL"] = 1, peer.client(module, shape, size, recipe.epochs, bench.device)

    def enter(name: str, clients: int, precision: str, path: Path | None = None) -> None:
        network = Network(module, data.inputs[:3], resolve_precision(precision, bench.device), path)
        jobs = [Job(weights, np.arange(size) + key % 10 * size, key, recipe) for key in range(clients)]
        rivals[f"{name}: {network.path}, {network.precision}, {clients} clients"] = (
            clients,
            partial(train, network, data, jobs),
        )

    many = (
        4
        if bench.small
        else 1000
        if bench.on_gpu and small_net
        else 100
        if bench.on_gpu
        else 7
        if len(weights) < 1e6
        else 1
    )
    if small_net:
        enter("baseline", many, "fp32", "vmap")
    enter("byzlab", many, "auto")
    if bench.on_gpu:
        enter("byzlab", many, "fp32")
        enter("one run", 10, "auto")
        if small_net:
            enter("by name", many, "auto", "triton")
            enter("by name, one run", 10, "auto", "graphed")
    timings = bench.race({name: work for name, (_, work) in rivals.items()})

    def ratio(name: str, baseline: str) -> str:
        return f"{rivals[name][0] * timings[name].faster_than(timings[baseline]):.2f}" if baseline in timings else ""

    return [
        [
            title,
            name,
            own.rate(rivals[name][0] * samples),
            ratio(name, "plain loop"),
            ratio(name, "ByzFL"),
            f"{own.cold:.2f}",
            f"{own.peak_bytes / 1e6:.0f}",
        ]
        for name, own in timings.items()
    ]


def small_nets(bench: Bench) -> str:
    recipe = Recipe(lr=0.01)
    tables = [
        _train(bench, title, "cnn", shape, 8 if bench.small else n, recipe, True) for title, (shape, n) in _NETS.items()
    ]
    return markdown(_HEADER, [row for table in tables for row in table])


def other_models(bench: Bench) -> str:
    models = {
        "MLP 784-200-10": ({"name": "mlp", "hidden": 200}, _GREY, 600, 5),
        "1.66M CNN": ("cnn_large", _GREY, 600, 1),
        "ResNet-18, GroupNorm": ({"name": "resnet18", "norm": "group"}, _COLOUR, 256, 1),
    }
    rows = []
    for title, (spec, shape, size, epochs) in models.items():
        rows += _train(bench, title, spec, shape, 4 if bench.small else size, Recipe(epochs, lr=0.01), False)
    return markdown(_HEADER, rows)


def whole_rounds(bench: Bench) -> str:
    """The paper's round: 7 honest clients, 3 of LIE, AG-MultiKrum, both variances, and 10,000 test images."""
    rows, runs = [], 150 if bench.on_gpu and not bench.small else 1
    for title, (shape, size) in _NETS.items():
        size, tests = (8, 50) if bench.small else (size, 10_000)
        written = {"defense": "ag_multikrum", "attack": "lie", "byzantine": 3, "clients": 10, "participation": 1}
        configs: list[Any] = [parse_settings({**written, "lr": 0.01, "seed": seed}) for seed in range(runs)]
        stack = Federated(configs, Workbench(configs[0], _data(shape, 10 * size, tests), bench.device))
        jobs = [job for run in stack.runs for job in run.jobs(run.sample_clients()).values()]
        rivals: dict[str, Callable[[], object]] = {
            "round": partial(_round, stack),
            "training": partial(train, stack.bench.network, stack.bench.train, jobs),
        }
        if HAS_BYZFL:
            rivals["ByzFL"] = peer.whole_round(stack.bench.module(), shape, size, tests, bench.device)
        timings, samples = bench.race(rivals), 7 * 5 * size
        ours, theirs = timings["round"], timings.get("ByzFL")
        against = [theirs.rate(samples), f"{runs * ours.faster_than(theirs):.2f}"] if theirs else ["not installed", ""]
        rows.append([title, ours.rate(runs * samples), *against, f"{1 - ours.faster_than(timings['training']):.0%}"])
    return markdown(["model", "byzlab, thousand samples/s", "ByzFL", "× ByzFL", "time outside local training"], rows)


def _round(stack: Federated) -> None:
    stack.evaluate(stack.training_step(0)["runs"])
