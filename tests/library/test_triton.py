"""The GPU paths without a GPU. Triton picks its interpreter at import, so each test has its own process."""

import json
import os

import pytest

from support import ROOT, command

pytest.importorskip("triton")

INTERPRETED = """
import torch
from fl_modules.engine import Recipe, make_network, train
from fl_modules.engine.gpu import kernels
from problems import oracle, problem

kernels._PROGRAMS, kernels._TILE = 8, 256  # fewer and larger programs, which it runs one by one
for name in ("mnist", "cifar", "functional", "wide"):
    module, data, jobs = problem(name, torch.float32, sizes=(3, 3), recipe=Recipe(1, 2, 0.05))
    network = make_network(module, data.inputs[:3], path="triton")
    torch.testing.assert_close(train(network, data, jobs), oracle(module, data, jobs), rtol=1e-4, atol=1e-6)
shapes = [(2, 1, 8, 9, 3), (2, 4, 3, 3, 2), (2, 4)]
torch.library.opcheck(kernels.convolve_and_pool, [torch.randn(shape, requires_grad=True) for shape in shapes])
print("checked")
"""


def test_the_interpreted_kernels_equal_the_oracle():
    environment = {**os.environ, "TRITON_INTERPRET": "1", "PYTHONPATH": str(ROOT / "tests")}
    assert command("python", "-c", INTERPRETED, env=environment).stdout == "checked\n"


def cross_compiled(*cases):
    reports = json.loads(command("python", str(ROOT / "tests" / "cross_compiling.py"), *cases).stdout)
    for case, report in zip(cases, reports, strict=True):
        assert report["path"] == case.split()[1], "it gave way to the uncompiled path"
        assert {kernel["capability"] for kernel in report["kernels"]} == {80, 90}
        assert max(kernel["shared"] for kernel in report["kernels"]) <= 64 << 10
    return reports


def test_both_papers_nets_compile_for_sm_80_and_sm_90_once_each():
    """One graph forward and one backward, whatever the stack's size and the models before, with fixed image sizes."""
    reports = cross_compiled(*(f"{name} lowered bf16" for name in ("mnist", "cifar", "poster", "logistic")))
    assert [(report["graphs"], report["symbolic"]) for report in reports] == [(2, 0)] * 4


def test_our_own_kernels_compile_and_fit_the_shared_memory_of_small_cards():
    narrow = ["mnist triton bf16", "cifar triton bf16 uncompiled", "poster triton bf16 uncompiled"]
    *in_bf16, _ = cross_compiled(*narrow, "wide triton fp32 uncompiled")
    for report in in_bf16:
        on_tensor_cores = {kernel["name"] for kernel in report["kernels"] if kernel["tensor_cores"]}
        assert on_tensor_cores == {"_forward", "_to_kernels", "_to_images"}
