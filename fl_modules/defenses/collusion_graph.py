"""The collusion graph: attackers can win a round, but they stay a minority of the clients."""

from collections.abc import Hashable
from dataclasses import dataclass
from math import inf, sqrt

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from ..context import Context
from ..geometry import mean, norms
from ..means import RunningMeans
from .base import Mixer, Mixing, Select
from .clipping import clipping_factors
from .coalitions import Sides, best_split, is_clear, lasting_groups, margin, standing_out, two_camps
from .registry import DEFENSES

_LENGTH_ROUNDS = 3
_LONGEST = 1e6  # typical lengths; with no clipping, a longer row could overflow a signature
_SKETCH = 1024  # coordinates of a signature
_NEWEST_SHARE = 0.2  # the least that a visit counts in a signature
_COMPARED, _FEWEST_COMPARED = 150, 8  # clients
_FEWEST_SPLIT = 6
_STRIKES = 2  # net splits on the smaller side that keep a client out of whole rounds too
# Few clients fall into groups by chance more easily, so these, divided by their number, raise the two thresholds.
_CHANCE_FIT, _CHANCE_SEPARATION = 5.4, 25


@DEFENSES.register("collusion_graph")
@dataclass
class CollusionGraph(Mixer):
    """Leaves out a minority of clients that move together, and clips the rest. It needs no f and no clean data.

    Ours: see docs/collusion-graph.md. Rows are clipped to `radius` typical lengths. A round counts as split if two
    sides explain a `fit` of its cosines, and a lasting group is `separation` deviations from the other clients.
    It remembers `window` rounds. `null` turns a part off.
    """

    radius: PositiveFloat | None = 1.25
    fit: PositiveFloat | None = 0.35
    separation: PositiveFloat | None = 4.0
    window: PositiveInt = 64
    averages = False

    def __post_init__(self) -> None:
        self.signatures = RunningMeans()

    def mix(self, rows: Tensor, context: Context) -> Mixing:
        ids, lengths = context.ids, norms(rows)
        typical = self._typical_length(lengths)
        radius = self.radius or inf
        factors, bounded = (clipping_factors(lengths, limit * typical) for limit in (radius, min(radius, _LONGEST)))
        residuals = rows * (bounded / typical).to(rows)[:, None]
        residuals -= mean(residuals)

        signatures, surprises = self._signatures(residuals, context)
        grouped, clustered = self._lasting_suspects(signatures, context)
        others = [row for row, client in enumerate(ids) if client not in grouped]
        # Where honest clients form groups, only what their signatures do not explain can split a round.
        split_off = self._split_suspects(
            (surprises if clustered else residuals)[others], [ids[r] for r in others], context
        )

        kept = torch.tensor([row for row in others if ids[row] not in split_off], dtype=torch.long, device=rows.device)
        context.defer(
            lambda: self._remember("lengths", (lengths[kept] if len(kept) else lengths).cpu(), _LENGTH_ROUNDS)
        )
        context.defer(lambda: self._remember("cohorts", ids, self.window))
        # The mean of a few clients is noisy, and the likeliest to be a mistake, so it makes a shorter step.
        return Select(kept, factors[kept] * min(1, 2 * len(kept) / len(rows)))

    def _remember(self, name: str, value: object, rounds: int) -> None:
        self.state[name] = [*self.state.get(name, []), value][-rounds:]

    def _population(self, context: Context) -> float:
        """While newcomers appear, there is no telling how many clients there are."""
        return len(self.signatures.state["slots"]) if all(self.signatures.attended(context.ids)) else inf

    def _typical_length(self, lengths: Tensor) -> float:
        """A lower bound for the median of this round's lengths and those lately kept: of ten, the second."""
        known = torch.cat([lengths.cpu(), *(past.cpu() for past in self.state.get("lengths", []))])
        return max(1e-30, float(known.quantile(max(0, 0.5 - 0.9 / sqrt(len(known))), interpolation="lower")))

    def _signatures(self, residuals: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        """Each client's mean residual as a short sketch, and how far this round's is from the earlier mean."""
        ids, size = context.ids, residuals.shape[1]
        signs = self.state.get("signs")
        if signs is None:
            signs = (torch.randint(2, (size,), generator=context.generator("sketch")) * 2 - 1).to(residuals)
            context.defer(lambda: self.state.update(signs=signs))
        width = min(size, _SKETCH)
        sketches = F.pad(residuals * signs, (0, -size % width)).unflatten(1, (-1, width)).sum(1)
        visits = sketches.new_tensor(self.signatures.attended(ids))[:, None]
        before = self.signatures.stored(ids) * (visits > 0) if self.signatures.state else torch.zeros_like(sketches)
        # The round's mean holds the biases of those who take part, and their signatures give them back.
        surprises = sketches + mean(before * visits / (visits + 0.5)) - before
        signatures = before + surprises * (1 / (visits + 1)).clamp(min=_NEWEST_SHARE)
        context.defer(lambda: self.signatures.store(signatures, ids))
        return signatures, surprises

    def _lasting_suspects(self, signatures: Tensor, context: Context) -> tuple[set[Hashable], bool]:
        """Compares those present with the clients seen last, so its cost does not grow with the population."""
        compared = dict.fromkeys(context.ids)
        for cohort in reversed(self.state.get("cohorts", [])):
            if len(compared) < _COMPARED:
                compared |= dict.fromkeys(cohort)
        clients = list(compared)
        if self.separation is None or len(clients) < _FEWEST_COMPARED:
            return set(), False
        if absent := clients[len(signatures) :]:
            signatures = torch.cat([signatures, self.signatures.stored(absent)])
        before = set(self.state.get("suspects", ()))
        groups = lasting_groups(signatures.cpu(), torch.tensor([client in before for client in clients]))
        members, clustered = standing_out(*groups, least=self.separation + _CHANCE_SEPARATION / len(clients))
        votes = dict(zip(clients, (1 - 2 * members.int()).tolist(), strict=True))
        clear = is_clear(votes, self._population(context))
        suspects = [client for client, vote in votes.items() if vote < 0 and clear]
        context.defer(lambda: self.state.update(suspects=suspects))
        return set(suspects), clustered

    def _split_suspects(self, residuals: Tensor, ids: list[Hashable], context: Context) -> set[Hashable]:
        """The smaller camp of the rounds that fell into two sides. If that is in doubt, all of a split round."""
        n = len(ids)
        sides: Sides = {}
        if self.fit is not None and n >= _FEWEST_SPLIT:
            first, fit = best_split(residuals - mean(residuals))
            if fit > self.fit + (1 - self.fit) * _CHANCE_FIT / n:
                sides = dict(zip(ids, (first * 2 - 1).tolist(), strict=True))
        context.defer(lambda: self._remember("splits", sides, self.window))
        splits = [split for split in (*self.state.get("splits", []), sides) if split]
        if not splits:
            return set()
        votes, turn = two_camps(splits)
        if not is_clear(votes, self._population(context)):
            return set(sides)
        if not margin(votes):
            return set()  # two equal camps, and nobody else to ask
        return {client for client in ids if votes.get(client, 0) <= -_STRIKES or turn * sides.get(client, 0) < 0}
