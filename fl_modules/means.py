"""Each client's mean over the rounds that it attended (eq. 11 of the AG paper)."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .context import Component
from .transfers import pick, upload


@dataclass
class RunningMeans(Component):
    """With a `decay`, an exponential average that starts at the client's first vector."""

    decay: float | None = None

    def attended(self, clients: Sequence[Hashable]) -> list[int]:
        counts = self.state.get("counts", {})
        return [counts.get(client, 0) for client in clients]

    def stored(self, clients: Sequence[Hashable]) -> Tensor:
        """A copy of the clients' means. A newcomer's row is finite, and means nothing."""
        return pick(self.state["table"], self._slots(clients))

    def including(self, rows: Tensor, clients: Sequence[Hashable]) -> Tensor:
        """The means as they would be with these rows added. Nothing is stored."""
        if not self.state:
            return rows
        shares = [
            1 / (count + 1) if self.decay is None or count == 0 else 1 - self.decay for count in self.attended(clients)
        ]
        share = upload(torch.tensor(shares, dtype=rows.dtype), rows.device)[:, None]
        # Scaling before adding keeps values near the largest float finite.
        return self.stored(clients).mul_(1 - share).addcmul_(rows, share).nan_to_num_()

    def store(self, means: Tensor, clients: Sequence[Hashable]) -> None:
        if not clients:
            return
        slots, counts = self.state.setdefault("slots", {}), self.state.setdefault("counts", {})
        for client in clients:
            slots.setdefault(client, len(slots))
            counts[client] = counts.get(client, 0) + 1
        table = self.state.get("table", means[:0])
        if len(slots) > len(table):
            spare = max(len(slots) - len(table), len(table) // 4)
            table = self.state["table"] = torch.cat([table, means.new_zeros(spare, means.shape[1])])
        table.index_copy_(0, upload(self._slots(clients), table.device), means)

    def add(self, rows: Tensor, clients: Sequence[Hashable]) -> Tensor:
        means = self.including(rows, clients)
        self.store(means, clients)
        return means

    def _slots(self, clients: Sequence[Hashable]) -> Tensor:
        return torch.tensor([self.state["slots"].get(client, 0) for client in clients], dtype=torch.long)
