"""Which runs to retrain so that others can be adopted, and what the retrained ones show."""

import json
from collections import Counter
from collections.abc import Sequence

from ..execution.packing import cost
from .predecessors import Succession

Trait = tuple[object, ...]
_MOST_DOUBTS = 2  # differing runs with a trait, after which no more are spent on clearing it


def traits(succession: Succession) -> set[Trait]:
    """Its pair of old and new code, and the value of each setting but the seed.

    A run without attackers leaves its attack and much of its defense untried, and so vouches only for others like it.
    """
    run = succession.run
    kind = (run.settings.algorithm, run.settings.byzantine > 0)
    values = {(*kind, name, json.dumps(value)) for name, value in run.values.items() if name != "seed"}
    return {(*kind, "code", succession.record["basis"]["code"], run.basis["code"]), *values}


class Evidence:
    def __init__(self) -> None:
        self.is_equal: dict[str, bool] = {}
        """For each record whose run was retrained."""
        self.cleared: set[Trait] = set()
        self.differing: list[set[Trait]] = []

    def add(self, witness: Succession, is_equal: bool) -> None:
        self.is_equal[witness.record["key"]] = is_equal
        if is_equal:
            self.cleared |= traits(witness)
        else:
            self.differing.append(traits(witness))

    def confirms(self, succession: Succession) -> bool:
        if (key := succession.record["key"]) in self.is_equal:
            return self.is_equal[key]
        return not self.is_inconsistent and traits(succession) <= self.cleared

    @property
    def is_inconsistent(self) -> bool:
        """A run differs though each of its traits is also that of an equal one. Then no run vouches for another."""
        return any(own <= self.cleared for own in self.differing)

    def next_witnesses(self, successions: Sequence[Succession]) -> list[Succession]:
        """Few runs that have, between them, every trait that is still open."""
        if self.is_inconsistent:
            return []
        doubts = Counter(trait for own in self.differing for trait in own - self.cleared)
        open_traits = [
            (own, traits(own) - self.cleared) for own in successions if own.record["key"] not in self.is_equal
        ]
        waiting = [(own, new) for own, new in open_traits if all(doubts[trait] < _MOST_DOUBTS for trait in new)]
        witnesses: list[Succession] = []
        covered: set[Trait] = set()

        def merit(candidate: tuple[Succession, set[Trait]]) -> tuple[float, ...]:
            """One that diverged stopped early. One with few doubtful traits tells best which of them is at fault."""
            own, new = candidate
            is_whole = own.record["summary"]["status"] == "ok"
            return is_whole, -len(new & doubts.keys()), len(new - covered), -cost(own.run)

        while waiting := [(own, new) for own, new in waiting if new - covered]:
            witness, new = max(waiting, key=merit)
            witnesses.append(witness)
            covered |= new
        return witnesses
