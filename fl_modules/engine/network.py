"""A module's losses, gradients and scores for many weight vectors at once."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from math import ceil
from typing import Literal, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import InputError
from . import paths
from .batches import Batch
from .compiling import compiled
from .layers import Parameters, per_model
from .memory import free_gpu_bytes
from .tracing import activations

Path = Literal["fused", "lowered", "triton", "graphed", "vmap", "loop"]
Precision = Literal["fp32", "bf16"]
T = TypeVar("T")

_CPU_BYTES = 32 << 20  # a stack that spills out of the cache is slower than a smaller one
_GPU_SHARE = 0.4  # of the memory that is free; the runs' own memory grows beside it
_MOST_MODELS = 4096


def example_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy `[K, B]` of logits `[K, classes, B]`."""
    return -_two_or_more(logits).log_softmax(1).gather(1, labels[:, None])[:, 0]


def _two_or_more(logits: Tensor) -> Tensor:
    """A lone logit is the odds of class 1 against class 0, as in logistic regression."""
    return F.pad(logits, (0, 0, 1, 0)) if logits.shape[1] == 1 else logits


def flatten_weights(module: nn.Module) -> Tensor:
    return torch.cat([p.detach().flatten() for p in module.parameters() if p.requires_grad])


class Network:
    """The module gives the architecture, the buffers and any frozen parameters. Weights come with each call.

    BatchNorm always uses the statistics of the batch at hand, so there are none to upload or to poison.
    """

    def __init__(
        self, module: nn.Module, sample: Tensor, precision: Precision = "fp32", path: Path | None = None
    ) -> None:
        """`sample` is a few real inputs, on the device. The fastest path is chosen unless one is named."""
        self.device, self.precision = sample.device, precision
        module = torch.func.replace_all_batch_norm_modules_(deepcopy(module)).to(self.device).train()
        self.shapes = {name: p.shape for name, p in module.named_parameters() if p.requires_grad}
        self.size = sum(shape.numel() for shape in self.shapes.values())
        sample = sample.contiguous()
        self.path, self._train_forward, self._test_forward = self._choose(module, sample, path)
        self._input_size, self._activations = sample[0].numel(), activations(module, sample)
        self.stacks = self.path != "loop"
        self._channels_last = self.path == "loop" and paths.takes_channels_last(module, sample)
        self._budget = _CPU_BYTES if self.on_cpu else int(_GPU_SHARE * free_gpu_bytes(self.device))
        if self.path in ("lowered", "triton", "graphed") and not self.on_cpu:
            self.compile()

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    def compile(self) -> None:
        self._train_forward = compiled(self._train_forward, graphed=self.path == "graphed")
        self._test_forward = compiled(self._test_forward)

    def _choose(
        self, module: nn.Module, sample: Tensor, wanted: Path | None
    ) -> tuple[Path, paths.Forward, paths.Forward]:
        builders: dict[Path, Callable[[nn.Module], paths.Forward | None]] = {
            "fused": lambda m: paths.fused(m, sample, "cpu"),
            "lowered": lambda m: paths.fused(m, sample, "lowered"),
            "triton": lambda m: paths.fused(m, sample, "triton"),
            "graphed": lambda m: paths.fused(m, sample, "triton"),
            "vmap": lambda m: paths.vmapped(m, sample),
            "loop": lambda m: paths.looped(m, sample),
        }
        # Triton's kernels and CUDA graphs have not been timed on a GPU, so they are used only by name.
        order: list[Path] = ["fused", "loop"] if self.on_cpu else ["lowered", "vmap", "loop"]
        evaluating = deepcopy(module).eval()
        for path in [wanted] if wanted else order:
            if (training := builders[path](module)) and (testing := builders[path](evaluating)):
                return path, training, testing
        raise InputError(f"engine: the {wanted} path cannot run this model")

    def capacity(self, examples: int, models: int = 1) -> int:
        """How many batches of this many examples fit at once, with this many models on each."""
        # Weights, gradients and momentum; activations, their gradients and the patches of a convolution.
        each = 4 * self.size + (2 if self.on_cpu else 6) * examples * self._activations
        fitting = self._budget // (4 * (examples * self._input_size + models * each))
        return max(1, min(fitting, _MOST_MODELS // models)) if self.stacks else 1

    def in_chunks(self, count: int, work: Callable[[slice], T], examples: int, models: int = 1) -> list[T]:
        """Works through `count` batches in even chunks that fit. Out of memory halves them and goes on."""
        done, results = 0, []
        while done < count:
            size = ceil((count - done) / ceil((count - done) / self.capacity(examples, models)))
            try:
                results.append(work(slice(done, done + size)))
                done += size
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                while self.capacity(examples, models) > size // 2:
                    self._budget //= 2
        return results

    def split(self, weights: Tensor) -> Parameters:
        """Weights `[K, d]` as named views `[K, *shape]`."""
        parts = weights.split([shape.numel() for shape in self.shapes.values()], 1)
        return {name: part.view(-1, *shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}

    def working_copy(self, weights: Tensor) -> Parameters:
        """Each parameter apart, and laid out as its gradient will be."""

        def copy(p: Tensor) -> Tensor:
            if self._channels_last and p.dim() == 5:
                return p.movedim(2, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 2)
            return p.clone(memory_format=torch.contiguous_format)

        return {name: copy(p) for name, p in self.split(weights).items()}

    @staticmethod
    def join(parameters: Sequence[Tensor]) -> Tensor:
        return torch.cat([p.reshape(len(p), -1) for p in parameters], 1)

    def gradients(self, parameters: Parameters, batch: Batch) -> tuple[Tensor, Sequence[Tensor]]:
        """Each model's loss `[K]` and gradients. With fewer batches than models, neighbours share one."""
        leaves = {name: p.detach().requires_grad_() for name, p in parameters.items()}
        models = len(next(iter(leaves.values())))
        with torch.enable_grad():
            logits = self._logits(leaves, batch.inputs, per_model(batch.keys, models))
            losses = example_losses(logits, per_model(batch.labels, models))
            losses = (losses * per_model(batch.shares, models)).sum(1)
            gradients = torch.autograd.grad(losses.sum(), list(leaves.values()), materialize_grads=True)
        return losses.detach(), gradients

    def _logits(self, parameters: Parameters, inputs: Tensor, keys: Tensor) -> Tensor:
        if self.precision == "fp32":
            return self._train_forward(parameters, inputs, keys)
        if self.path in ("vmap", "loop"):
            with torch.autocast(self.device.type, torch.bfloat16):
                return self._train_forward(parameters, inputs, keys).float()
        halved = {name: p.bfloat16() for name, p in parameters.items()}
        return self._train_forward(halved, inputs.bfloat16(), keys).float()

    @torch.no_grad()
    def score(self, weights: Tensor, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Accuracy (%) and mean loss `[K]`, in full precision, on inputs `[K, N, ...]` or shared `[1, N, ...]`."""
        count = labels.shape[1]
        parts = ceil(count / (256 if self.on_cpu else 1024))

        def score_models(models: slice) -> Tensor:
            parameters, own = self.split(weights[models]), models if len(labels) > 1 else slice(None)
            keys = labels.new_zeros(len(weights[models]))
            chunks = inputs[own].tensor_split(parts, 1)
            logits = torch.cat([self._test_forward(parameters, x, keys) for x in chunks], 2)
            wanted = per_model(labels[own], len(keys))
            hits = (_two_or_more(logits).max(1).indices == wanted).sum(1, dtype=torch.float64)
            return torch.stack([100 * hits / count, example_losses(logits, wanted).double().mean(1)])

        accuracy, loss = torch.cat(self.in_chunks(len(weights), score_models, ceil(count / parts)), 1)
        return accuracy, loss
