"""A module's losses, gradients and scores for many weight vectors at once."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from math import ceil
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import InputError
from . import paths
from .batch_norm import has_batch_norm, logits_by_fixed_statistics, needs_two_examples
from .batches import Batch, Inputs
from .gpu.compiling import is_compile_failure, out_of_memory_behind
from .layers import per_model
from .memory import free_gpu_bytes
from .noise import seed_torch
from .paths import Path, Precision
from .tracing import activations

T = TypeVar("T")

_CPU_BYTES = 32 << 20  # a stack that spills out of the cache is slower than a smaller one
_GPU_SHARE = 0.4  # of the memory that is free; the runs' own memory grows beside it
_REGROWTH = 1.05  # of the budget, after each call that did not run out of memory
_MOST_MODELS = 4096
_SCORED_ON_CPU, _SCORED_ON_GPU = 256, 1024  # examples at once
_COMPILED = ("lowered", "triton", "graphed")


class UnsuitedPathError(InputError):
    """The path cannot run this module."""


def example_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy `[K, B]` of logits `[K, classes, B]`."""
    return -_two_or_more(logits).log_softmax(1).gather(1, labels[:, None])[:, 0]


def _two_or_more(logits: Tensor) -> Tensor:
    """A lone logit is the odds of class 1 against class 0, as in logistic regression."""
    return F.pad(logits, (0, 0, 1, 0)) if logits.shape[1] == 1 else logits


def exact_cudnn(device: torch.device) -> AbstractContextManager[None]:
    """By default cuDNN rounds fp32 to TF32, and may add in another order each time."""
    if device.type == "cpu":
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False)


class Network:
    """The module gives the architecture, the buffers and any frozen parameters. Weights come with each call.

    BatchNorm keeps no running statistics, so there are none to upload or to poison.
    """

    def __init__(self, module: nn.Module, sample: Tensor, precision: Precision, path: Path) -> None:
        """`sample` is a few real inputs, on the device."""
        self.device, self.precision = sample.device, precision
        self.module = torch.func.replace_all_batch_norm_modules_(deepcopy(module)).to(self.device).train()
        self.size = sum(shape.numel() for shape in paths.trained_shapes(self.module).values())
        self._sample = sample.contiguous()
        self.has_batch_norm = has_batch_norm(self.module, self._sample)
        self.needs_two_examples = needs_two_examples(self.module, self._sample)
        self._test_module = deepcopy(self.module).eval()
        self._take(path)
        self._activations = activations(self.module, self._sample)
        self._budget = self._full_budget = _CPU_BYTES if self.on_cpu else _GPU_SHARE * free_gpu_bytes(self.device)

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    def _take(self, path: Path) -> None:
        training = paths.build(path, self.module, self._sample, self.precision)
        testing = training and paths.build(path, self._test_module, self._sample, "fp32")
        if not training or not testing:
            raise UnsuitedPathError(f"engine: the {path} path cannot run this model")
        self.path, self._train_forward, self._test_forward = path, training, testing

    def padded(self, count: int, batch_size: int) -> int:
        """To how many a job's examples are padded, so that unequal clients share a stack and a compiled shape.

        Only our own layers are known to treat each example on its own, so that padding cannot reach the rest.
        """
        if self.path in ("vmap", "loop"):
            return count
        batch_size = min(batch_size, 1 << (count - 1).bit_length())
        whole_batches = ceil(count / batch_size) * batch_size
        return min(whole_batches, ceil(count / 16) * 16) if self.path == "fused" else whole_batches  # a vector's lanes

    def capacity(self, examples: int, models: int = 1) -> int:
        """How many batches of this many examples fit at once, with this many models on each."""
        if self.path == "loop":
            return 1
        # Weights, gradients and momentum; activations, their gradients and the patches of a convolution.
        each = 4 * self.size + (1 if self.path == "fused" else 6) * examples * self._activations
        fitting = int(self._budget / (4 * (examples * self._sample[0].numel() + models * each)))
        return max(1, min(fitting, _MOST_MODELS // models))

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
                    self._budget /= 2
        self._budget = min(self._full_budget, self._budget * _REGROWTH)  # the shortage may have been another's doing
        return results

    def gradients(self, weights: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each model's loss `[K]` and gradient `[K, d]`, which the next call may overwrite.

        With fewer batches than models, neighbours share one.
        """
        keys, labels, shares = (per_model(part, len(weights)) for part in (batch.keys, batch.labels, batch.shares))

        def differentiate() -> tuple[Tensor, Tensor]:
            leaf = weights.detach().requires_grad_()
            losses = (example_losses(self._train_forward(leaf, batch.inputs, keys), labels) * shares).sum(1)
            return losses.detach(), torch.autograd.grad(losses.sum(), leaf)[0]

        with torch.enable_grad():
            return self._run(differentiate)

    @torch.no_grad()
    def logits(self, weights: Tensor, inputs: Inputs) -> Tensor:
        """`[K, classes, B]` for evaluation, in full precision."""
        return self._run(lambda: self._test_forward(weights, inputs, inputs.index.new_zeros(len(weights))))

    def score(
        self, weights: Tensor, inputs: Tensor, labels: Tensor, typical: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Accuracy (%) and mean loss `[K]`, in full precision, on inputs `[K, N, ...]` or shared `[1, N, ...]`.

        BatchNorm's statistics are measured on the `typical` inputs, laid out alike, or else on those scored.
        """
        count, everything = labels.shape[1], Inputs.of(inputs)
        parts = ceil(count / (_SCORED_ON_CPU if self.on_cpu else _SCORED_ON_GPU))
        measured_on = inputs if typical is None else typical

        def score_models(models: slice) -> Tensor:
            own = models if len(labels) > 1 else slice(None)
            if self.has_batch_norm:
                own_typical = measured_on[models] if len(measured_on) > 1 else measured_on
                logits = self._normalised_logits(weights[models], inputs[own], own_typical, parts)
            else:
                chunks = [Inputs(everything.rows, chunk) for chunk in everything.index[own].tensor_split(parts, 1)]
                logits = torch.cat([self.logits(weights[models], chunk) for chunk in chunks], 2)
            wanted = per_model(labels[own], len(logits))
            hits = (_two_or_more(logits).max(1).indices == wanted).sum(1, dtype=torch.float64)
            return torch.stack([100 * hits / count, example_losses(logits, wanted).double().mean(1)])

        accuracy, loss = torch.cat(self.in_chunks(len(weights), score_models, ceil(count / parts)), 1)
        return accuracy, loss

    @torch.no_grad()
    def _normalised_logits(self, weights: Tensor, inputs: Tensor, typical: Tensor, parts: int) -> Tensor:
        """One model after another, since each has statistics of its own."""
        shapes, logits = paths.trained_shapes(self.module), []
        inputs, typical = (x.expand(len(weights), *x.shape[1:]) for x in (inputs, typical))
        with exact_cudnn(self.device):
            for own, scored, measured_on in zip(weights, inputs, typical, strict=True):
                seed_torch(0, self.device)
                parameters, batches = paths.split(own, shapes), scored.tensor_split(parts)
                logits.append(logits_by_fixed_statistics(self._test_module, parameters, measured_on, batches))
        return torch.stack(logits)

    def _run(self, work: Callable[[], T]) -> T:
        """Where compiling fails, the same layers go on uncompiled, and `path` says so."""
        with exact_cudnn(self.device):
            try:
                return work()
            except Exception as error:
                if self.path not in _COMPILED or not is_compile_failure(error):
                    raise
                if shortage := out_of_memory_behind(error):
                    raise torch.OutOfMemoryError(str(shortage)) from None
                warnings.warn(f"the {self.path} path did not compile, so it runs uncompiled: {error}", stacklevel=1)
            self._take("uncompiled")
            return work()
