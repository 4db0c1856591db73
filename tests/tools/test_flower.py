import runpy

import numpy as np
import pytest

from support import ROOT


@pytest.mark.parametrize(("defense", "reaches"), [("ag_multikrum", True), ("none", False)])
def test_the_strategy_defends_flowers_own_server(monkeypatch, defense, reaches):
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "0")
    from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
    from flwr.server import Server, SimpleClientManager
    from flwr.server.client_proxy import ClientProxy

    class InProcess(ClientProxy):
        """Goes half way to 1, or if it attacks to −50."""

        get_properties = get_parameters = evaluate = reconnect = None

        def fit(self, ins, timeout, group_id):
            goal = -50 if self.cid in "ab" else 1
            arrays = [(array + goal) / 2 for array in parameters_to_ndarrays(ins.parameters)]
            return FitRes(Status(Code.OK, ""), ndarrays_to_parameters(arrays), 1, {})

    clients = SimpleClientManager()
    for name in "abcdefg":
        clients.register(InProcess(name))
    start = ndarrays_to_parameters([np.zeros((2, 3)), np.zeros(4)])
    strategy = runpy.run_path(ROOT / "examples" / "flower_strategy.py")["DefendedAverage"]
    server = Server(
        client_manager=clients, strategy=strategy(defense, 2, initial_parameters=start, fraction_evaluate=0)
    )
    server.fit(num_rounds=3, timeout=None)
    matrix, vector = parameters_to_ndarrays(server.parameters)
    assert (matrix.shape, np.allclose(vector, 7 / 8)) == ((2, 3), reaches)
