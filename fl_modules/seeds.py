"""Random streams named by what they are for, so that none depends on what else is running."""

from hashlib import blake2b

import numpy as np


def derive(seed: int, *purpose: str | int) -> int:
    """A 63-bit key, such as `derive(seed, "train", round, client)`."""
    text = "/".join(map(str, (seed, *purpose)))
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 1


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(derive(seed, *purpose))
