"""Compiles the GPU paths of the papers' nets for cards that are not there, and prints what came of it as JSON.

    python tests/cross_compiling.py "mnist lowered bf16" "wide triton fp32 uncompiled"

Dynamo and autograd trace the engine's own code on the CPU. Inductor then gets those graphs as if they were on a card,
and Triton compiles what it writes. Nothing runs. It replaces private parts of torch, so it needs its own process.
"""

import json
import sys
from copy import deepcopy
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.device_interface import CudaInterface
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import config, scheduler
from torch._inductor.codecache import PyCodeCache
from torch._inductor.codegen.wrapper import PythonWrapperCodegen
from torch._inductor.debug import DebugContext
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime import triton_helpers
from torch._inductor.utils import Placeholder
from torch._inductor.virtualized import V
from torch._subclasses import fake_tensor
from torch.utils import _triton
from torch.utils._pytree import tree_map_only
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import mangle_type

from fl_modules.engine import Recipe, make_network, train
from fl_modules.engine.gpu import kernels
from problems import compiled_network, problem

CARD = torch.device("cuda", 0)
TARGETS = [GPUTarget("cuda", capability, 32) for capability in (80, 90)]
REPORTS = []


def imagine_a_card():
    card = SimpleNamespace(
        name="imagined", major=9, minor=0, multi_processor_count=132, regs_per_multiprocessor=65536, warp_size=32,
        max_threads_per_multi_processor=2048, max_threads_per_block=1024, total_memory=80 << 30,
    )  # fmt: skip
    answers = [
        (torch.cuda, "get_device_properties", card),
        (torch.cuda, "current_device", 0),
        (torch.cuda, "_lazy_init", None),
        (CudaInterface, "get_device_properties", card),
        (CudaInterface.Worker, "get_device_properties", card),
        (fake_tensor, "init_gpu_context", None),
        (scheduler, "has_triton", True),
        (_triton, "has_triton", True),
        (_triton, "triton_hash_with_backend", "imagined"),
        (_triton, "triton_backend", triton.compiler.make_backend(TARGETS[-1])),
        (triton_helpers, "set_driver_to_gpu", None),
    ]
    for owner, name, answer in answers:
        patch.object(owner, name, return_value=answer).start()
    config.compile_threads = 1


def kernels_of(graph):
    """The source of each Triton kernel that Inductor writes for the graph, by name."""
    mode = torch._guards.detect_fake_mode([node.meta.get("val") for node in graph.graph.nodes])

    def moved(tensor):
        with mode:
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=CARD)

    for node in graph.graph.nodes:
        node.kwargs = tree_map_only(torch.device, lambda _: CARD, dict(node.kwargs))
        node.meta["val"] = tree_map_only(torch.Tensor, moved, node.meta.get("val"))
    inputs = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]
    with V.set_fake_mode(mode), DebugContext(), patch.object(PythonWrapperCodegen, "define_kernel"):
        lowering = GraphLowering(graph, inputs, shape_env=mode.shape_env)
        with V.set_graph_handler(lowering):
            lowering.run(*inputs)
            lowering.codegen()
    return lowering.wrapper_code.src_to_kernel


def compile_for_all(function, types, constants, options):
    for target in TARGETS:
        compiled = triton.compile(triton.compiler.ASTSource(function, types, constants), target, options)
        facts = {"name": function.__name__, "capability": target.arch, "shared": compiled.metadata.shared}
        REPORTS[-1]["kernels"].append({**facts, "tensor_cores": "mma" in compiled.asm["ptx"]})


def compile_graph(graph, inputs):
    """Stands for Inductor. The graph itself then runs on the CPU."""
    REPORTS[-1]["graphs"] += 1
    images = [tensor for tensor in inputs if isinstance(tensor, torch.Tensor) and tensor.dim() == 5]
    REPORTS[-1]["symbolic"] += sum(isinstance(size, torch.SymInt) for image in images for size in image.shape[1:])
    on_cpu = make_boxed_func(deepcopy(graph))
    for source, name in kernels_of(graph).items():
        kernel = getattr(PyCodeCache.load(source.replace(str(Placeholder.KERNEL_NAME), name)), name)
        meta, tuning = kernel.triton_meta, kernel.configs[0]
        compile_for_all(
            kernel.fn, meta["signature"], meta["constants"] | tuning.kwargs, {"num_warps": tuning.num_warps}
        )
    return on_cpu


class Launcher:
    """Stands for one of our own kernels, and compiles it for the arguments that it is launched with."""

    def __init__(self, function):
        self.function = function

    def __getitem__(self, grid):
        return self.launch

    def launch(self, *arguments, **options):
        given = list(zip(self.function.params, arguments, strict=True))
        types = {p.name: "constexpr" if p.is_constexpr else mangle_type(value) for p, value in given}
        compile_for_all(self.function, types, {p.name: value for p, value in given if p.is_constexpr}, options)


def main():
    imagine_a_card()
    for name in ("_forward", "_to_kernels", "_to_images"):
        setattr(kernels, name, Launcher(getattr(kernels, name)))
    backend = aot_autograd(
        fw_compiler=compile_graph,
        decompositions=select_decomp_table(),
        partition_fn=min_cut_rematerialization_partition,
    )
    torch.compile = partial(torch.compile, backend=backend)
    for case in sys.argv[1:]:
        name, path, precision, *uncompiled = case.split()
        REPORTS.append({"case": case, "graphs": 0, "symbolic": 0, "kernels": []})
        module, data, jobs = problem(name, torch.float32, [4] * 5, Recipe(batch_size=4, one_gradient=True))
        sample = data.inputs[:3]
        network = (make_network if uncompiled else compiled_network)(module, sample, precision, path)
        network.capacity = lambda *_: 5
        for count in (3, 5):
            train(network, data, jobs[:count])
        REPORTS[-1]["path"] = network.path
    print(json.dumps(REPORTS))


if __name__ == "__main__":
    main()
