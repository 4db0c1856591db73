"""Local training of many clients at once. It sees anonymous jobs, and knows nothing of runs."""

from .batches import Examples
from .choice import make_network
from .network import Network
from .training import Job, Recipe, train

__all__ = ["Examples", "Job", "Network", "Recipe", "make_network", "train"]
