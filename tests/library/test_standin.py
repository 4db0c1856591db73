"""The stand-in GPU refuses what CUDA refuses, and counts every wait."""

import numpy as np
import pytest
import torch

import standin
from fl_modules.transfers import upload
from standin import DEVICE

BUGS = {
    "a sum with a host tensor": (lambda x: x + torch.ones(4), "same device"),
    "a host tensor in a list": (lambda x: torch.cat([x, torch.ones(4)]), "same device"),
    "a host total": (lambda x: torch.zeros(()).add_(x.sum()), "same device"),
    "a host index for index_select": (lambda x: x.index_select(0, torch.arange(2)), "same device"),
    "host values put by index": (lambda x: x.index_put_([x.long()], torch.ones(4)), "same device"),
    "a host tensor indexed from the card": (lambda x: torch.ones(4)[x.long()], "indices"),
    "NumPy": (lambda x: np.asarray(x), "numpy"),
    "a host generator": (lambda x: torch.randn(4, device=x.device, generator=torch.Generator()), "generator"),
    "a product of integers": (lambda x: x.long() @ x.long(), "not implemented"),
    "pinning on the card": (lambda x: x.pin_memory(), "pinned"),
    "a second card": (lambda x: x.to("cuda:1"), "ordinal"),
}
WAITS = {
    "item": (lambda x: x.sum().item(), ["scalar"]),
    "a branch": (lambda x: bool(x.any()), ["scalar"]),
    "equal": (lambda x: torch.equal(x, x), ["scalar"]),
    "a solver": (lambda x: torch.linalg.eigh(x.diag()), ["scalar"]),
    "nonzero": (lambda x: x.nonzero(), ["shape"]),
    "a mask": (lambda x: x[x > 1], ["shape"]),
    "unique": (lambda x: x.unique(), ["shape"]),
    "cpu": (lambda x: x.cpu(), ["download"]),
    "tolist": (lambda x: x.tolist(), ["download"]),
    "a copy into a host tensor": (lambda x: torch.empty(4).copy_(x), ["download"]),
    "to": (lambda x: torch.ones(4).to(x), ["upload"]),
    "from a list": (lambda x: (x.new_tensor([1, 2]), torch.tensor([1], device=DEVICE)), ["upload"] * 2),
    "a list as index": (lambda x: x[[0, 1]], ["upload"]),
    "a host index": (lambda x: x[torch.arange(2)], ["upload"]),
    "a number put by index": (lambda x: x.__setitem__(x.long(), 1.0), ["upload"]),
    "non-blocking but not pinned": (lambda x: torch.ones(4).to(DEVICE, non_blocking=True), ["upload"]),
    "pinned but blocking": (lambda x: torch.ones(4).pin_memory().to(DEVICE), ["upload"]),
    "synchronize": (lambda x: torch.cuda.synchronize(), ["synchronize"]),
    "upload": (lambda x: upload(np.ones(4), DEVICE), []),
    "work on the card": (lambda x: (x[x.argsort()] * torch.tensor(2.0)).index_fill_(0, x.long(), 1), []),
}


@pytest.mark.parametrize(("bug", "message"), BUGS.values(), ids=BUGS)
def test_a_planted_device_bug_is_caught(bug, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        standin.run(lambda: bug(torch.arange(4.0, device=DEVICE)))


@pytest.mark.parametrize(("work", "kinds"), WAITS.values(), ids=WAITS)
def test_waits_are_counted(work, kinds):
    def counted():
        x = torch.arange(4.0, device=DEVICE)
        with standin.waits() as waits:
            work(x)
        return [kind for kind, _ in waits.elements()]

    assert standin.run(counted) == kinds
