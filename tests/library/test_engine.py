"""Every path against the oracle, and the oracle against plain torch."""

from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fl_modules.engine import Examples, Job, Network, Recipe, cpu_kernels, train
from fl_modules.engine.batches import whole_batches
from fl_modules.engine.gradients import pair_gradients
from fl_modules.engine.network import flatten_weights
from fl_modules.engine.noise import dropout_mask
from fl_modules.engine.reference import train_one
from fl_modules.models import MODELS, make_model
from problems import CHAINS, RECIPE, oracle, problem

PATHS = ["fused", "lowered", "vmap", "loop"]


@pytest.mark.parametrize(("name", "path"), [*((n, p) for n in CHAINS for p in PATHS), ("residual", "vmap")])
def test_paths_equal_the_oracle(name, path):
    """With momentum, dropout, unequal clients and unequal last batches."""
    module, data, jobs = problem(name)
    updates = train(Network(module, data.inputs[:3], path=path), data, jobs)
    torch.testing.assert_close(updates, oracle(module, data, jobs), rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("name", ["residual", "noisy"])
def test_other_modules_fall_back_to_the_loop(name):
    module, data, jobs = problem(name)
    network = Network(module, data.inputs[:3])
    assert network.path == "loop"
    torch.testing.assert_close(train(network, data, jobs), oracle(module, data, jobs))


@pytest.mark.parametrize("path", PATHS)
def test_one_gradient(path):
    module, data, jobs = problem("mnist", recipe=Recipe(batch_size=8, one_gradient=True))
    torch.testing.assert_close(
        train(Network(module, data.inputs[:3], path=path), data, jobs), oracle(module, data, jobs)
    )


@pytest.mark.parametrize("path", PATHS)
def test_bf16_stays_near_the_oracle(path):
    module, data, jobs = problem("cifar", torch.float32)
    wanted = oracle(module, data, jobs)
    error = (train(Network(module, data.inputs[:3], "bf16", path), data, jobs) - wanted).norm() / wanted.norm()
    assert 1e-4 < error < 0.2


def test_the_gpu_path_compiles_to_the_same_values(recwarn):
    module, data, jobs = problem("mnist", torch.float32, sizes=(16, 13))
    network = Network(module, data.inputs[:3], path="lowered")
    network.compile()
    torch.testing.assert_close(train(network, data, jobs), oracle(module, data, jobs), rtol=1e-3, atol=1e-5)
    assert not [warning for warning in recwarn if "uncompiled" in str(warning.message)]


def test_a_machine_without_a_compiler_trains_uncompiled(monkeypatch):
    def broken(graph, inputs):
        raise RuntimeError("no compiler")

    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **_: real(function, backend=broken))
    module, data, jobs = problem("mlp")
    network = Network(module, data.inputs[:3], path="lowered")
    network.compile()
    with pytest.warns(UserWarning, match="uncompiled"):
        torch.testing.assert_close(train(network, data, jobs), oracle(module, data, jobs))


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*CHAINS, "residual", "noisy"])
def test_the_gpus_own_choice_equals_the_oracle(name):
    module, data, jobs = problem(name, device="cuda:0")
    torch.testing.assert_close(train(Network(module, data.inputs[:3]), data, jobs), oracle(module, data, jobs))


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.2)])
@pytest.mark.parametrize("path", ["lowered", "triton", "graphed"])
@pytest.mark.parametrize("name", ["mnist", "cifar"])
def test_gpu_paths_compile_stay_near_the_oracle_and_repeat(name, path, precision, tolerance, recwarn, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    module, data, jobs = problem(name, torch.float32, sizes=[19] * 4, device="cuda:0")
    network, wanted = Network(module, data.inputs[:3], precision, path), oracle(module, data, jobs)
    updates = train(network, data, jobs)
    assert (updates - wanted).norm() < tolerance * wanted.norm()
    assert torch.equal(train(network, data, jobs), updates)
    assert not [warning for warning in recwarn if "uncompiled" in str(warning.message)]


def test_the_oracle_is_sgd_with_momentum():
    module, data, (job,) = problem("mlp", sizes=(8,))
    weights, velocity = job.weights.clone(), 0
    for _ in range(RECIPE.epochs):
        nn.utils.vector_to_parameters(weights.clone(), module.parameters())
        loss = F.cross_entropy(module(data.inputs[:8]), data.labels[:8])
        velocity = 0.5 * velocity + nn.utils.parameters_to_vector(torch.autograd.grad(loss, list(module.parameters())))
        weights -= 0.05 * velocity
    torch.testing.assert_close(train_one(module, data, job), job.weights - weights)


def test_an_epoch_visits_each_example_once_in_a_new_order():
    data = Examples(torch.zeros(30, 1), torch.arange(30))
    seen = [batch.labels[0].tolist() for batch in Job(None, np.arange(5, 24), 7, RECIPE).batches(data)]
    assert list(map(len, seen)) == [8, 8, 3] * 2
    first, second = np.concatenate(seen).reshape(2, -1).tolist()
    assert sorted(first) == sorted(second) == list(range(5, 24))
    assert first != second


def test_dropout_masks_are_fair_and_independent():
    masks = torch.cat([dropout_mask(torch.arange(4), layer, (50_000,), 0.25, torch.float32) for layer in (0, 1)])
    assert masks.unique().tolist() == pytest.approx([0, 4 / 3])
    assert masks.mean(1).tolist() == pytest.approx([1] * 8, abs=0.012)
    assert (torch.corrcoef(torch.cat([masks[:, 1:], masks[:, :-1]])) - torch.eye(16)).abs().max() < 0.02


@pytest.mark.parametrize("path", PATHS)
def test_a_job_that_diverges_leaves_its_stack_alone(path):
    module, data, jobs = problem("mnist")
    jobs[1].weights[0] = torch.nan
    updates = train(Network(module, data.inputs[:3], path=path), data, jobs)
    assert updates.isnan().any(1).tolist() == [False, True, False, False]
    torch.testing.assert_close(updates[0], train_one(module, data, jobs[0]))


def test_out_of_memory_halves_the_stack_and_loses_nothing(monkeypatch):
    module, data, jobs = problem("mlp", sizes=[19] * 9)
    network = Network(module, data.inputs[:3])
    wanted, real = train(network, data, jobs), network.gradients

    def cramped(parameters, batch):
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return real(parameters, batch)

    monkeypatch.setattr(network, "gradients", cramped)
    torch.testing.assert_close(train(network, data, jobs), wanted)


@pytest.mark.parametrize("path", PATHS)
def test_scores_equal_the_modules_own(path):
    module, data, jobs = problem("mnist")
    network = Network(module, data.inputs[:3], "bf16", path)
    accuracy, loss = network.score(torch.stack([job.weights for job in jobs]), data.inputs[None], data.labels[None])
    for number, job in enumerate(jobs):
        nn.utils.vector_to_parameters(job.weights, (own := deepcopy(module).eval()).parameters())
        logits = own(data.inputs)
        assert accuracy[number].item() == pytest.approx(100 * (logits.argmax(1) == data.labels).double().mean().item())
        assert loss[number].item() == pytest.approx(F.cross_entropy(logits, data.labels).item(), rel=1e-10)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", ["cifar", "logistic"])
def test_every_model_on_every_batch(name, path):
    module, data, jobs = problem(name, recipe=Recipe(batch_size=64, one_gradient=True))
    batch = whole_batches(data, [job.examples for job in jobs], torch.arange(4))
    weights = torch.stack([job.weights for job in jobs[:3]])
    _, gradients = pair_gradients(Network(module, data.inputs[:3], path=path), weights, batch)
    for own, rows in zip(weights, gradients, strict=True):
        torch.testing.assert_close(rows, oracle(module, data, [Job(own, j.examples, 0, j.recipe) for j in jobs]))


@pytest.mark.parametrize(
    ("name", "shape", "size"),
    [("cnn", (1, 28, 28), 21_840), ("cnn", (3, 32, 32), 62_006), ("cnn_large", (1, 28, 28), 1_663_370)],
)
def test_the_papers_nets_have_their_published_sizes(name, shape, size):
    assert len(flatten_weights(make_model(MODELS.resolve(name), shape, 10))) == size


@pytest.mark.parametrize("lanes", [8, 16])
@pytest.mark.parametrize("seed", range(6))
def test_the_cpu_kernels_equal_torch_on_odd_shapes_and_ties(seed, lanes, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "_LANES", lanes)
    random, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    channels, height, width = [(1, 5, 5), (3, 5, 5), (10, 5, 5)][seed % 3]
    count, outputs, rows, columns = random.integers([1, 1, 6, 6], [40, 8, 12, 12]).tolist()
    shapes = [(count, channels, rows, columns), (outputs, channels, height, width), (outputs,)]
    # Small whole numbers tie often, and sum exactly.
    x, kernel, bias = (torch.randint(-1, 2, shape, generator=generator).double() for shape in shapes)
    inputs = [kernel.requires_grad_(), bias.requires_grad_(), *[x.requires_grad_(channels == 10)] * (channels == 10)]
    wanted = F.max_pool2d(F.conv2d(x, kernel, bias), 2).relu()
    result = cpu_kernels.ConvolveAndPool.apply(x.movedim(1, -1), kernel, bias).movedim(-1, 1).relu()
    assert torch.equal(result, wanted)
    for ours, theirs in zip(*(torch.autograd.grad(y.square().sum(), inputs) for y in (result, wanted)), strict=True):
        assert torch.equal(ours, theirs)
