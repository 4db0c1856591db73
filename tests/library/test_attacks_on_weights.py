"""With `attack_on: weights` only the attack sees weights."""

import pytest
import torch

from fl_modules import make_defense
from fl_modules.attacks import View, make_attack
from fl_modules.errors import InputError
from support import TINY, play


def on_both(settings):
    return play(*({**TINY, **settings, "attack_on": on} for on in ("updates", "weights")))


@pytest.mark.parametrize("byzantine", [0, 6])
@pytest.mark.parametrize("defense", ["clipping", "sign_vote", "centered_clipping", "ag_cge", "fltrust"])
def test_with_no_attack_every_bit_is_as_on_updates(defense, byzantine):
    on_updates, on_weights = on_both({"defense": defense, "byzantine": byzantine, "server_samples": 30})
    assert torch.equal(on_updates.pop("weights"), on_weights.pop("weights"))
    assert on_updates == on_weights


@pytest.mark.parametrize("upload", ["update", "gradient"])
@pytest.mark.parametrize("attack", ["scaling", "backdoor", "label_flip", "free_rider"])
def test_an_attack_on_the_change_is_the_same_on_weights(attack, upload):
    on_updates, on_weights = on_both({"attack": attack, "byzantine": 6, "upload": upload})
    torch.testing.assert_close(on_updates["weights"], on_weights["weights"])


def test_fangs_attacks_push_against_the_change_from_the_global_model():
    model, changes = torch.tensor([10.0, 10]), torch.tensor([[-1.0, 1], [-2, 2], [-3, 3], [-1, 2]])
    view = View(model + changes, 2, model=model)
    crafted = make_attack("fang_trimmed_mean").craft(view)
    assert ((crafted[:, 0] >= 9) & (crafted[:, 0] <= 18) & (crafted[:, 1] >= 5.5) & (crafted[:, 1] <= 11)).all()
    step = make_attack("fang_krum").craft(View(changes, 2))
    assert step.sign().tolist() == [1, -1]
    torch.testing.assert_close(make_attack("fang_krum").craft(view), model + step)


@pytest.mark.parametrize(("remembers", "wanted"), [("updates", (1 + 2) / 2), ("weights", (2 + 4) / 2)])
def test_what_ag_remembers(remembers, wanted):
    defense = make_defense("ag_multikrum", remembers=remembers)
    defense.aggregate(torch.zeros(1, 1), 0, ["a"], weights=torch.tensor([100.0]))
    # As weights, a's mean is (100 − 1) / 2, far from the newcomers' −2 and −4. As an update it is 0.5.
    found = defense.aggregate(torch.tensor([[1.0], [2], [4]]), 1, "abc", weights=torch.zeros(1))
    assert found.item() == wanted


def test_remembering_weights_needs_a_model():
    with pytest.raises(InputError, match="needs a model"):
        make_defense("ag_krum", remembers="weights").aggregate(torch.ones(3, 1), 0, "abc")
