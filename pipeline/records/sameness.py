"""Whether two records of a run are the same, and whether they should be."""

from .record import Record

_SET_UP = ("device", "torch", "numpy", "precision")


def has_same_bits(kept: Record, again: Record) -> bool:
    return (kept["summary"], kept["series"]) == (again["summary"], again["series"])


def has_same_set_up(kept: Record, again: Record) -> bool:
    """Whether both come from one kind of CPU with the same libraries, where a run always gives the same bits."""
    on_cpu = kept["basis"]["numerics"].startswith("cpu")
    return on_cpu and all(kept["provenance"].get(part) == again["provenance"].get(part) for part in _SET_UP)
