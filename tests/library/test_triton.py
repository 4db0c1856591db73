"""The Triton kernels without a GPU. Triton picks its interpreter at import, so that test has its own process."""

import os

import pytest

from support import ROOT, command

triton = pytest.importorskip("triton")

INTERPRETED = """
import torch
from fl_modules.engine import Network, Recipe, gpu_kernels, train
from problems import oracle, problem

gpu_kernels._PROGRAMS, gpu_kernels._TILE = 8, 256  # fewer and larger programs, which it runs one by one
for name in ("mnist", "cifar", "functional"):
    module, data, jobs = problem(name, torch.float32, sizes=(3, 3), recipe=Recipe(1, 2, 0.05))
    network = Network(module, data.inputs[:3], path="triton")
    torch.testing.assert_close(train(network, data, jobs), oracle(module, data, jobs), rtol=1e-4, atol=1e-6)
shapes = [(2, 1, 8, 9, 3), (2, 4, 3, 3, 2), (2, 4)]
torch.library.opcheck(gpu_kernels.convolve_and_pool, [torch.randn(shape, requires_grad=True) for shape in shapes])
print("checked")
"""


def test_the_interpreted_kernels_equal_the_oracle():
    environment = {**os.environ, "TRITON_INTERPRET": "1", "PYTHONPATH": str(ROOT / "tests")}
    assert command("python", "-c", INTERPRETED, env=environment).stdout == "checked\n"


@pytest.mark.parametrize("name", ["_forward", "_to_kernels", "_to_images"])
def test_the_kernels_compile_for_an_h100(name):
    from triton.backends.compiler import GPUTarget

    from fl_modules.engine import gpu_kernels

    kernel = getattr(gpu_kernels, name)
    sizes = dict(H=12, W=12, C=10, KH=5, KW=5, OUT=20, WIDE=32, TILE=64, TAPS=32, DEEP=16)  # noqa: C408
    types = {"winners": "*i8", "sums": "*fp32", "images": "i32", "windows": "i32"} | dict.fromkeys(sizes, "constexpr")
    signature = {argument: types.get(argument, "*bf16") for argument in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, {k: v for k, v in sizes.items() if k in signature})
    assert "mma" in triton.compile(source, GPUTarget("cuda", 90, 32)).asm["ptx"]  # it uses the tensor cores
