"""The collusion graph and the attacks aimed at it, on made-up uploads whose truth is known."""

import pytest
import torch

from fl_modules import make_defense
from fl_modules.attacks import View, make_attack
from fl_modules.context import Context
from fl_modules.defenses.coalitions import best_split, is_clear, two_camps
from fl_modules.errors import InputError
from support import TINY, play


def rounds(count, clients=100, n=10, attackers=30, bias=0.0, classes=0, seed=0, d=1000):
    """Clients below `attackers` add a common `bias`, in deviations of everyone's private noise."""
    generator = torch.Generator().manual_seed(seed)
    push, by_class = torch.randn(d, generator=generator), torch.randn(classes, d, generator=generator)
    shares = torch.randn(clients, classes, generator=generator).mul(1.5).softmax(1)
    for _ in range(count):
        ids = torch.randperm(clients, generator=generator)[:n]
        noise = torch.randn(n + 1, d, generator=generator)
        yield noise[n] / 2 + noise[:n] + 2 * shares[ids] @ by_class + bias * push * (ids < attackers)[:, None], ids


def rates(history, attackers=30, skip=0, **options):
    """The shares of the attackers' and of the honest uploads that are kept, after the first `skip` rounds."""
    defense, kept, bad = make_defense("collusion_graph", **options), [], []
    for step, (rows, ids) in enumerate(history):
        decision = defense.decide(rows, Context(clients=tuple(ids.tolist()), round=step))
        decision.commit()
        kept.append(decision.kept.float())
        bad.append(ids < attackers)
    kept, bad = torch.cat(kept[skip:]), torch.cat(bad[skip:])
    return float(kept[bad].mean()), float(kept[~bad].mean())


@pytest.mark.parametrize("seed", range(2))
def test_nobody_is_left_out_when_nobody_attacks(seed):
    assert rates(rounds(60, seed=seed)) == (1, 1)
    assert min(rates(rounds(60, classes=10, seed=seed))) > 0.95


@pytest.mark.parametrize(("classes", "bias"), [(0, 0.25), (10, 0.6)])
def test_a_bias_below_the_noise_is_found_by_the_signatures(classes, bias):
    admitted, kept = rates(rounds(70, bias=bias, classes=classes), skip=40)
    assert admitted < 0.05 < 0.95 < kept
    assert rates(rounds(70, bias=bias, classes=classes), skip=40, separation=None)[0] > 0.5


def test_attackers_are_left_out_of_rounds_that_they_dominate():
    history = list(rounds(30, bias=3))
    last, ids = history[-1][0], torch.tensor([0, 1, 2, 3, 4, 5, 6, 7, 50, 51])
    rows = torch.cat([torch.ones(8, 1) @ last[:1].roll(1) * 3 + last[:8].roll(2) / 9, last[8:] / 2])
    assert rates([*history, (rows, ids)], skip=30) == (0, 1)


def test_the_first_round_is_defended():
    rows = torch.randn(10, 500, generator=torch.Generator().manual_seed(0)) + 1

    def first(attackers):
        crafted = torch.cat([-1e6 * rows[:attackers], rows[attackers:]])
        return make_defense("collusion_graph").aggregate(crafted, clients=range(10))

    torch.testing.assert_close(first(3), rows[3:].mean(0))
    assert not first(6).any()  # six against four says too little about who the majority is
    assert first(8).norm() < 1.25 * rows.norm(dim=1).max()


@pytest.mark.parametrize("radius", [None, 1e30, 1.25])
def test_zero_rows_beside_huge_ones_overflow_nothing(radius):
    defense = make_defense("collusion_graph", radius=radius)
    for rows, ids in rounds(3, clients=10):
        assert defense.aggregate(rows * 1e15 * (ids > 3)[:, None], clients=ids).isfinite().all()


def test_ids_are_only_names_and_f_is_not_used():
    plain, renamed = make_defense("collusion_graph"), make_defense("collusion_graph")
    for rows, ids in rounds(25, bias=1):
        names = [f"client {client * 37 % 101}" for client in ids.flip(0).tolist()]
        got = renamed.aggregate(rows.flip(0), f=4, clients=names)
        torch.testing.assert_close(got, plain.aggregate(rows, clients=ids), atol=1e-5, rtol=0)


def test_ten_thousand_clients_need_no_second_visit():
    admitted, kept = rates(rounds(6, clients=10_000, n=100, attackers=3000, bias=0.5), attackers=3000)
    assert admitted == 0 and kept > 0.97


def test_a_step_from_few_clients_is_shortened():
    defense = make_defense("collusion_graph", radius=None)
    noise = torch.randn(3, 21, 300, generator=torch.Generator().manual_seed(0))
    for rows in noise:
        rows[:8] += 5 * rows[20]
        defense.aggregate(rows[:20], clients=range(20))
    torch.testing.assert_close(defense.aggregate(rows[:10], clients=range(10)), rows[8:10].sum(0) / 5)


def test_two_blocks_explain_all_of_the_cosines():
    rows = torch.cat([torch.eye(8)[:1].repeat(3, 1), torch.eye(8)[1:6]])
    first, fit = best_split(rows)
    assert fit == pytest.approx(1) and (first == first[0]).tolist() == [True] * 3 + [False] * 5
    assert best_split(torch.eye(8))[1] == 0


def test_the_smaller_camp_is_counted_over_all_linked_rounds():
    unlinked = {"x": 1, "y": -1}
    splits = [
        {"a": 1, "b": 1, "c": -1, "d": -1, "e": -1},
        unlinked,
        {"a": -1, "f": 1, "g": 1},
        {"a": 1, "b": 1, "c": -1},
    ]
    votes, turn = two_camps(splits)
    assert (votes, turn) == ({"a": -3, "b": -2, "c": 2, "d": 1, "e": 1, "f": 1, "g": 1}, -1)
    assert not is_clear(votes, population=100) and is_clear(votes, population=7)


def test_it_learns_where_the_papers_filters_do_not():
    attack = {"name": "noisy", "attack": {"name": "fe", "epsilon": 10}}
    base = {"dataset": "digits", "byzantine": 30, "rounds": 40, "attack": attack, "evaluations": 1}
    results = play(*({**base, "defense": name} for name in ("ideal", "collusion_graph", "ag_multikrum")))
    ideal, ours, theirs = (result["summary"]["accuracy"] for result in results)
    assert ours > ideal - 5 and theirs < ideal - 30


HONEST, OWN = torch.tensor([[1.0, 0], [3, 4]]), torch.tensor([[5.0, 5], [7, 1], [0, 2]])
VIEW = View(HONEST, 3, OWN, Context(clients=(0, 1, 2)), honest_ids=(8, 9))


def test_blended_and_framing_add_an_offset_from_the_honest_mean():
    assert make_attack("blended", attack="fe").craft(VIEW).tolist() == [[1, 1], [3, -3], [-4, -2]]
    framed = make_attack("framing", attack="fe", victims=1).craft(VIEW).tolist()
    assert framed in ([[-3, -4]] * 3, [[-1, 0]] * 3)


def test_split_groups_keep_their_decoys_which_cancel():
    def decoys(round, **options):
        view = View(HONEST, 20, context=Context(clients=tuple(range(20)), round=round))
        return (make_attack("split", attack="fe", groups=2, **options).craft(view) + 2).unique(dim=0)

    assert len(decoys(0)) == 2 and decoys(0).sum(0).abs().max() < 1e-5
    assert decoys(0).equal(decoys(1)) and not decoys(0, fresh=True).equal(decoys(1, fresh=True))


def test_part_time_attackers_otherwise_send_their_own_updates():
    assert make_attack("opportunist", attack="fe").craft(VIEW).tolist() == [-2, -2]
    assert make_attack("opportunist", attack="fe", share=0.7, stretch=2).craft(VIEW).equal(2 * OWN)
    lone = make_attack("lone", attack="fe").craft(VIEW)
    assert lone[(lone != OWN).any(1)].tolist() == [[-2, -2]]
    with pytest.raises(InputError, match="poisons"):
        make_attack("lone", attack="label_flip")


@pytest.mark.parametrize("name", ["split", "framing", "blended", "opportunist", "lone"])
def test_a_round_with_no_honest_client(name):
    run = {**TINY, "byzantine": 20, "attack": {"name": name, "attack": "lie"}, "defense": "collusion_graph"}
    assert play(run)[0]["summary"]["status"] == "ok"


def test_scoring_less_often_changes_nothing_else():
    every, few = play({**TINY, "rounds": 5}, {**TINY, "rounds": 5, "evaluations": 2})
    scores = every["series"]["accuracy"]
    assert few["series"]["accuracy"] == [None, None, scores[2], None, scores[4]]
    assert few["summary"] == every["summary"]
    (lost,) = play({**TINY, "rounds": 9, "evaluations": 1, "byzantine": 6, "attack": {"name": "fe", "epsilon": 1e30}})
    assert lost["summary"]["status"] == "diverged" and lost["summary"]["accuracy"] < 20
