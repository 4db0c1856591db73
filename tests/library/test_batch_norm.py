"""BatchNorm trains on any number of examples, and its scores do not depend on batching."""

from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import standin
from fl_modules.engine import Examples, Job, Recipe, make_network, train
from fl_modules.engine.batches import whole_batches
from fl_modules.engine.gradients import own_gradients, pair_gradients
from fl_modules.engine.paths import flatten_weights
from fl_modules.errors import InputError
from problems import oracle

PATHS = ["vmap", "loop"]  # the others take no BatchNorm
MODULES = {
    "dense": lambda: [nn.Flatten(), nn.Linear(9, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3)],
    "down to 1x1": lambda: [
        *(nn.Conv2d(1, 4, 2), nn.BatchNorm2d(4), nn.Tanh(), nn.Conv2d(4, 4, 2), nn.BatchNorm2d(4, affine=False)),
        *(nn.Flatten(), nn.Linear(4, 3)),
    ],
}


def problem(name="dense", path=None, count=200, device="cpu"):
    torch.manual_seed(0)
    module = nn.Sequential(*MODULES[name]()).double()
    data = Examples(torch.randn(count, 1, 3, 3, dtype=torch.float64), torch.randint(3, (count,)), device)
    return module, data, make_network(module, data.inputs[:3], path=path)


def jobs_of(module, sizes, **recipe):
    return [Job(flatten_weights(module), np.arange(size), key, Recipe(**recipe)) for key, size in enumerate(sizes)]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", MODULES)
def test_any_number_of_examples_trains_as_the_oracle_does(name, path):
    module, data, network = problem(name, path)
    jobs = jobs_of(module, (65, 65, 129, 64, 66, 1), epochs=2)
    updates = train(network, data, jobs)
    torch.testing.assert_close(updates, oracle(module, data, jobs))
    assert (updates[:, :4].abs().sum(1) > 1e-6).all(), "every client trains the first layer"


@pytest.mark.parametrize("path", PATHS)
def test_a_last_example_joins_the_batch_before_it(path):
    module, data, network = problem(path=path)
    loss = F.cross_entropy(module(data.inputs[:65]), data.labels[:65])
    gradient = nn.utils.parameters_to_vector(torch.autograd.grad(loss, list(module.parameters())))
    torch.testing.assert_close(train(network, data, jobs_of(module, [65], epochs=1, lr=1))[0], gradient)


def test_without_batch_norm_a_last_example_stays_alone():
    _, data, _ = problem()
    module = nn.Sequential(nn.Flatten(), nn.Linear(9, 3)).double()
    assert not make_network(module, data.inputs[:3]).needs_two_examples
    (job,) = jobs_of(module, [65], epochs=1)
    assert [batch.labels.numel() for batch in job.batches(data)] == [64, 1]


def test_a_batch_size_of_one_is_refused():
    module, data, network = problem()
    with pytest.raises(InputError, match="batch_size: this model's BatchNorm needs batches of at least 2"):
        train(network, data, jobs_of(module, [5], batch_size=1))


@pytest.mark.parametrize("path", PATHS)
def test_padding_stays_out_of_a_whole_batchs_statistics(path):
    module, data, network = problem(path=path)
    jobs = jobs_of(module, (7, 5, 1), one_gradient=True)
    batch = whole_batches(data, [job.examples for job in jobs], torch.arange(3))
    weights, wanted = torch.stack([job.weights for job in jobs]), oracle(module, data, jobs)
    torch.testing.assert_close(own_gradients(network, weights, batch)[1], wanted)
    torch.testing.assert_close(pair_gradients(network, weights[:2], batch)[1][1], wanted)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", MODULES)
def test_scores_do_not_depend_on_the_batch_size(monkeypatch, name, path):
    module, data, network = problem(name, path, count=1100)
    weights = flatten_weights(module) + torch.randn(2, network.size)
    wanted = network.score(weights, data.inputs[None], data.labels[None])
    for size in (3, 1024, 5000):
        monkeypatch.setattr("fl_modules.engine.network._SCORED_ON_CPU", size)
        torch.testing.assert_close(network.score(weights, data.inputs[None], data.labels[None]), wanted)


def test_a_gpu_scores_as_a_cpu_does():
    def scores(device):
        module, data, network = problem(path="loop", count=1100, device=device)
        weights = flatten_weights(module)[None].to(device)
        return [score.item() for score in network.score(weights, data.inputs[None], data.labels[None])]

    assert standin.run(lambda: scores(standin.DEVICE)) == pytest.approx(scores("cpu"), rel=1e-12)


def test_each_model_is_scored_by_the_statistics_of_its_typical_inputs():
    module, data, network = problem(count=600)
    inputs, labels = data.inputs.unflatten(0, (2, -1)), data.labels.view(2, -1)
    weights = flatten_weights(module) + torch.randn(2, network.size)
    by_own, by_shifted = (
        network.score(weights, inputs, labels)[1],
        network.score(weights, inputs, labels, inputs + 1)[1],
    )
    for k in range(2):
        nn.utils.vector_to_parameters(weights[k], (own := deepcopy(module)).parameters())
        assert by_own[k].item() == pytest.approx(F.cross_entropy(own(inputs[k]), labels[k]).item())
        own[2].running_var, own[2].running_mean = torch.var_mean(own[:2](inputs[k] + 1).detach(), 0, correction=0)
        assert by_shifted[k].item() == pytest.approx(F.cross_entropy(own.eval()(inputs[k]), labels[k]).item())
