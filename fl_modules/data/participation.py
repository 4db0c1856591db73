"""Who attacks, and who takes part in a round."""

from decimal import ROUND_CEILING, ROUND_HALF_UP, Decimal

import numpy as np

from ..seeds import stream


def share_of(count: int, share: float, rounding: str = ROUND_HALF_UP) -> int:
    """Rounded in decimal: in binary, 0.35 × 10 falls just short of 3.5."""
    return int((Decimal(str(share)) * count).to_integral_value(rounding))


def in_a_round(count: int, settings: object) -> int:
    """How many of `count` clients to expect in a round. Only federated settings leave some out."""
    return share_of(count, getattr(settings, "participation", 1))


def expected_attackers(byzantine: int, settings: object) -> int:
    """Rounded up, so that a defense allows for an attacker as soon as there is one."""
    return share_of(byzantine, getattr(settings, "participation", 1), ROUND_CEILING)


def honest_clients(seed: int, clients: int, byzantine: int) -> np.ndarray:
    """A mask by client id. Attackers are a prefix of one permutation, so more attackers include the fewer."""
    honest = np.ones(clients, dtype=bool)
    honest[stream(seed, "attackers").permutation(clients)[:byzantine]] = False
    return honest


def cohort(seed: int, round: int, honest: np.ndarray, participation: float, stratified: bool) -> np.ndarray:
    """The round's client ids, sorted, so that their order says nothing about who attacks."""
    order = stream(seed, "cohort", round).permutation(len(honest))
    size = share_of(len(honest), participation)
    if not stratified:
        return np.sort(order[:size])
    attackers = share_of(int((~honest).sum()), participation)
    return np.sort([*order[~honest[order]][:attackers], *order[honest[order]][: size - attackers]])
