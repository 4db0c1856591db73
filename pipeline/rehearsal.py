"""Tries a defense on made-up uploads, to learn before any training whether it can run, and what it must be told."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from fl_modules.algorithms.exchange import assumed_attackers
from fl_modules.data.participation import in_a_round
from fl_modules.defenses import make_defense
from fl_modules.errors import InputError, NotApplicableError
from fl_modules.plugins import is_reference
from fl_modules.settings import Settings

_MOST_CLIENTS = 200  # in a round; beyond it a rehearsal would take as long as a round
_ROUNDS = 12


@dataclass(frozen=True)
class Rehearsal:
    settings: Settings = field(repr=False)
    n: int
    f: int
    served: bool
    """Whether there is a trusted update."""

    @classmethod
    def of(cls, settings: Settings) -> "Rehearsal":
        served = settings.algorithm == "personalized" or bool(getattr(settings, "server_samples", 0))
        return cls(settings, in_a_round(settings.clients, settings), assumed_attackers(settings), served)

    @property
    def is_users(self) -> bool:
        """A user's rule may rely on the real d, so its failing here means little."""
        return any(is_reference(part.name) for part in self.settings.defense.walk())

    def check(self) -> bool:
        """Refuses a rule that cannot be computed at this n and f. Returns whether its guarantee holds."""
        try:
            self.settings.attack.build()
        except InputError as error:
            raise InputError(f"attack: {error}") from None
        try:
            defense = make_defense(self.settings.defense)
        except InputError as error:
            raise InputError(f"defense: {error}") from None
        if not self.is_users and (reason := self.obstacle()):
            raise InputError(f"defense: {reason}")
        return defense.guaranteed(self.n, self.f)

    def obstacle(self) -> str | None:
        outcome = self._play(self.n, self.f, self.served, rounds=1) if self.n <= _MOST_CLIENTS else None
        return str(outcome) if isinstance(outcome, NotApplicableError if self.is_users else InputError) else None

    def needs(self) -> str:
        """The knowledge without which its result changes."""
        if make_defense(self.settings.defense).knows_attackers:
            return "who attacks"
        n = 11  # enough for every rule at f = 2
        if not isinstance(usual := self._play(n, 2, served=True), Tensor):
            return "unknown"

        def matters(f: int, served: bool) -> bool:
            other = self._play(n, f, served)
            return not (isinstance(other, Tensor) and other.equal(usual))

        needed = {"f": matters(0, served=True) or matters(5, served=True), "clean data": matters(2, served=False)}
        return " and ".join(name for name in needed if needed[name])

    def _play(self, n: int, f: int, served: bool, rounds: int = _ROUNDS) -> Tensor | Exception:
        history = torch.randn(rounds, n + 1, 8, generator=torch.Generator().manual_seed(0))
        history[:, 0] *= 3
        defense, honest = make_defense(self.settings.defense), torch.ones(n, dtype=torch.bool)
        known = [
            {"weights": rows[n], "server_update": rows[n] if served else None, "honest": honest} for rows in history
        ]
        try:
            return torch.stack([defense.aggregate(history[t, :n], f, range(n), **known[t]) for t in range(rounds)])
        except Exception as error:
            if not (self.is_users or isinstance(error, InputError)):
                raise
            return error
