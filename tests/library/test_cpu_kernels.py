"""The CPU's kernels on shapes that they were not written for, and with vectors of either length."""

import os

import numpy as np
import pytest
import torch
from torch import nn

from fl_modules.engine import Examples, Job, Recipe, make_network, train
from fl_modules.engine.batches import Inputs
from fl_modules.engine.paths import flatten_weights
from problems import oracle, problem
from support import ROOT, command


def random_chain(seed):
    """One to three blocks with any kernel and padding, each with or without bias, pooling, ReLU and dropout."""
    random = np.random.default_rng(seed)
    shape = (int(random.integers(1, 4)), *random.integers(17, 24, 2).tolist())
    layers, x = [], torch.zeros(1, *shape)
    for _ in range(1 + seed % 3):
        reach = np.minimum(random.integers(1, 7, 2), np.array(x.shape[2:]) - 1).tolist()
        padding, bias = random.integers(0, 3, 2).tolist(), random.random() < 0.7
        block = [nn.Conv2d(x.shape[1], int(random.integers(1, 20)), reach, padding=padding, bias=bias)]
        extras = [nn.ReLU(), nn.MaxPool2d(2), nn.Dropout2d(0.5), nn.Dropout(0.5)]
        block += [extras[extra] for extra in random.permutation(4) if random.random() < (0.7, 0.7, 0.3, 0.3)[extra]]
        layers, x = layers + block, nn.Sequential(*block)(x)
    hidden = int(random.integers(1, 40))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(x.numel(), hidden), nn.ReLU(), nn.Linear(hidden, 3)), shape


def check_random_chain(seed):
    """Small whole numbers sum exactly, and so tie often in pooling and at ReLU's corner."""
    torch.manual_seed(seed)
    module, shape = random_chain(seed)
    data = Examples(torch.randint(-1, 2, (40, *shape)).double(), torch.randint(3, (40,)))
    size, recipe = len(flatten_weights(module.double())), Recipe(one_gradient=True)
    jobs = [Job(torch.randint(-1, 2, (size,)).double() / 4, np.arange(count), count, recipe) for count in (37, 33, 1)]
    network, wanted = make_network(module, data.inputs[:3], path="fused"), oracle(module, data, jobs)
    assert wanted[:, 0 : size // 2].any()
    torch.testing.assert_close(train(network, data, jobs), wanted, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("seed", range(3))
def test_random_chains_with_ties_equal_the_oracle(seed):
    check_random_chain(seed)


OTHER_VECTORS = """
import torch
has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
torch.backends.cpu.get_cpu_capability = lambda: "DEFAULT" if has_avx512 else "AVX512"
from library.test_cpu_kernels import check_random_chain
check_random_chain(4)
"""


def test_the_other_vector_length_on_a_cpu_with_no_extensions():
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "PYTHONPATH": str(ROOT / "tests")}
    assert command("python", "-c", OTHER_VECTORS, env=os.environ | plain).returncode == 0


@pytest.mark.parametrize("name", ["mnist", "mlp", "logistic"])
def test_a_job_has_the_same_bits_in_any_stack(name):
    module, data, jobs = problem(name, torch.float32, sizes=(19, 19, 24, 17, 19, 3, 19))
    network = make_network(module, data.inputs[:3], path="fused")
    together = train(network, data, jobs)
    assert torch.equal(together, torch.cat([train(network, data, [job]) for job in jobs]))
    assert torch.equal(together[1:].flip(0), train(network, data, jobs[:0:-1]))


def test_inputs_of_another_shape_never_reach_the_kernels():
    module, data, (job, *_) = problem("mlp")
    network = make_network(module, data.inputs[:3], path="fused")
    with pytest.raises(ValueError, match="the model takes"):
        network.logits(job.weights[None], Inputs.of(data.inputs[None, :, :, :4]))


def test_a_layer_that_is_used_twice_takes_the_general_path():
    shared = nn.Conv2d(1, 1, 3)
    module = nn.Sequential(shared, nn.ReLU(), shared, nn.Flatten()).double()
    _, data, jobs = problem("mlp")
    jobs = [Job(flatten_weights(module), job.examples, job.key, job.recipe) for job in jobs]
    network = make_network(module, data.inputs[:3])
    assert network.path == "loop"
    torch.testing.assert_close(train(network, data, jobs), oracle(module, data, jobs))
