"""Finds groups of clients that move together. Everything here is small, and on the CPU."""

from collections.abc import Hashable, Sequence
from math import sqrt

import torch
from torch import Tensor

from ..geometry import directions, top_eigenpair

Sides = dict[Hashable, int]
"""A round's clients, each with +1 or −1."""

_RIDGE, _STARTS, _REFINEMENTS = 2.0, 12, 6
_POWER = 32
_FEWEST, _SMALLEST_SHARE = 3, 0.07
_STANDS_OUT = {False: 1.2, True: 1.7}  # times an honest separation, by whether honest clients are clustered
_CLEAR_MAJORITY = 1.2  # standard deviations of a fair coin's margin


def best_split(residuals: Tensor) -> tuple[Tensor, float]:
    """Two sides of at least two rows each, and the share of the cosines' variance that they explain.

    Each row's own level is taken out of the cosines first (U-centring), which leaves nothing
    for rows that are independent, however long or near the mean each is.
    """
    n, units = len(residuals), directions(residuals)
    cosines = (units @ units.T).cpu().double().fill_diagonal_(0)
    # The levels lᵢ for which every row of cosines[i, j] − lᵢ − lⱼ, off the diagonal, sums to zero.
    levels = cosines.sum(1) / (n - 2) - cosines.sum() / (2 * (n - 1) * (n - 2))
    edges = (cosines - levels - levels[:, None]).fill_diagonal_(0)
    # A split is sought among the cuts of the rows in the order of the leading eigenvector, at each size k.
    order, sizes = top_eigenpair(edges)[1].argsort(), torch.arange(2, n - 1, dtype=torch.float64)
    # The sum of the edges among the first k rows is their inner product with that side's pattern of ones.
    within = edges[order][:, order].cumsum(0).cumsum(1).diagonal()[1:-2]
    # That pattern's squared length once it is U-centred too: k(k − 1)(n − k)(n − k − 1) / ((n − 1)(n − 2)).
    pattern = sizes * (sizes - 1) * (n - sizes) * (n - sizes - 1) / ((n - 1) * (n - 2))
    # So this is the squared cosine between the edges and the pattern, which is the share explained.
    fit, cut = (within.clamp(min=0).square() / pattern / edges.square().sum().clamp(min=1e-6)).max(0)
    return order.argsort() < cut + 2, float(fit)


def two_camps(splits: Sequence[Sides]) -> tuple[Sides, int]:
    """Turns the splits that are linked to the last so that they agree, and the larger camp is positive.

    Returns each linked client's net votes, and the sign by which the last split was turned.
    """
    slots: dict[Hashable, int] = {}
    table = torch.zeros(len(splits), sum(map(len, splits)), dtype=torch.float64)
    cells = [(row, slots.setdefault(c, len(slots)), side) for row, own in enumerate(splits) for c, side in own.items()]
    rows, columns, sides = zip(*cells, strict=True)
    table[rows, columns] = table.new_tensor(sides)
    table = table[:, : len(slots)]
    # The last row of a high power is the leading eigenvector of the last split's component.
    turns = (table @ table.T / len(cells)).matrix_power(_POWER)[-1].sign()
    votes = turns @ table
    flip = -1 if votes.sign().sum() < 0 else 1
    return {client: flip * int(vote) for client, vote in zip(slots, votes.tolist(), strict=True) if vote}, flip


def margin(votes: Sides) -> int:
    return sum(1 if vote > 0 else -1 for vote in votes.values())


def is_clear(votes: Sides, population: float) -> bool:
    """Whether the larger camp is unlikely to be larger by the luck of who was seen."""
    # Drawn without replacement from an even population, the margin has this deviation.
    return margin(votes) >= _CLEAR_MAJORITY * sqrt(len(votes) * max(0, 1 - len(votes) / population))


def lasting_groups(signatures: Tensor, suspected: Tensor) -> tuple[Tensor, Tensor]:
    """Minority groups as masks `[groups, clients]`, and how far apart each is from the rest, farthest first.

    A ridge regression on the other clients' signatures predicts whether a client is a member. The separation
    is the gap between the members' and the others' predictions, in standard deviations. Whitening by the
    regression shows a slight common bias even beside large honest differences, which form no gap.
    """
    count, units = len(signatures), directions(signatures - signatures.mean(0))
    values, vectors = torch.linalg.eigh((units @ units.T).double())
    # Ridge regression with an intercept predicts y as hat @ y, where hat = K (K + ridge)⁻¹ + 1/n for the kernel K.
    hat = (vectors * (values / (values + _RIDGE))) @ vectors.T + 1 / count
    # Without client i's own label, its prediction is Σ over j ≠ i of hat[i, j] yⱼ / (1 − hat[i, i]).
    left_out = hat / (1 - hat.diagonal()[:, None])
    left_out.fill_diagonal_(0)

    # Guesses to refine: each end of each leading component, and those who are already suspected.
    leading = torch.cat([vectors[:, -_STARTS:], -vectors[:, -_STARTS:]], 1).T
    members = torch.cat([leading > leading.quantile(0.7, 1, keepdim=True), suspected[None]]).double()
    for step in range(_REFINEMENTS + 1):
        predicted, sizes = members @ left_out.T, members.sum(1, keepdim=True)
        inside = (predicted * members).sum(1, keepdim=True) / sizes.clamp(min=1)
        outside = (predicted * (1 - members)).sum(1, keepdim=True) / (count - sizes).clamp(min=1)
        if step < _REFINEMENTS:
            members = (predicted > (inside + outside) / 2).double()
    scatter = (predicted - torch.lerp(outside, inside, members)).square().mean(1).sqrt()
    # Of a split's two sides, the group is the smaller.
    groups = members.bool() ^ (sizes > count / 2)
    sized = (groups.sum(1) >= max(_FEWEST, _SMALLEST_SHARE * count)) & (2 * groups.sum(1) != count)
    separations, order = ((inside - outside)[:, 0] / scatter.clamp(min=1e-6) * sized).sort(descending=True)
    return groups[order], separations


def standing_out(groups: Tensor, separations: Tensor, least: float) -> tuple[Tensor, bool]:
    """The members of the groups that are too far apart, and whether honest clients form such groups as well.

    Attackers are a minority, so the separation at which groups cover half of the clients is an honest one.
    """
    covered = groups.cumsum(0).bool().sum(1)
    honest = float(separations[2 * covered >= groups.shape[1]][:1].sum())
    clustered = honest > least
    return groups[separations > max(least, _STANDS_OUT[clustered] * honest)].any(0), clustered
