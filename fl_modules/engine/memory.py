"""How much memory there is, and keeping hold of it."""

import torch


def reuse_freed_memory() -> None:
    """Stops glibc from returning each step's activations to the system, only to fault them in again.

    It serves blocks from its heap up to the size of the largest that it has seen freed, at most 32 MiB.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


def free_gpu_bytes(device: torch.device) -> int:
    """What this process may still allocate, given other users of the card and any cap on the allocator."""
    free, total = torch.cuda.mem_get_info(device)
    allowed = min(free + torch.cuda.memory_reserved(device), total * torch.cuda.get_per_process_memory_fraction(device))
    return int(allowed) - torch.cuda.memory_allocated(device)
