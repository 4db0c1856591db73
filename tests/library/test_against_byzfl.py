"""Every rule and attack that ByzFL also has, under its conventions. It gets NumPy float64."""

from itertools import combinations

import byzfl
import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

from fl_modules import Context, View, make_attack, make_defense
from fl_modules.defenses import DEFENSES

CASES = pytest.mark.parametrize(("seed", "n", "f"), [(0, 9, 2), (1, 10, 3), (2, 12, 1), (3, 60, 12)])


def matrix(seed, n):
    random = np.random.default_rng(seed)
    return random.normal(size=(n, 30)) * random.uniform(0.2, 2, size=(n, 1)) + 0.5


def ours(spec, rows, f=0):
    return make_defense(spec).aggregate(torch.tensor(rows), f, server_update=torch.tensor(rows[0])).numpy()


@CASES
@pytest.mark.parametrize(
    ("spec", "theirs"),
    [
        ("none", lambda f: byzfl.Average()),
        ("median", lambda f: byzfl.Median()),
        ("trimmed_mean", byzfl.TrMean),
        ("meamed", byzfl.Meamed),
        ("monna", byzfl.MoNNA),
        ({"name": "krum", "squared": True, "spare": 1}, byzfl.Krum),
        ({"name": "multikrum", "squared": True, "spare": 1}, byzfl.MultiKrum),
        ("geometric_median", lambda f: byzfl.GeometricMedian(nu=1e-12, T=500)),
        ({"name": "centered_clipping", "radius": 3, "iterations": 2}, lambda f: byzfl.CenteredClipping(L=2, tau=3.0)),
    ],
)
def test_rules(spec, theirs, seed, n, f):
    rows = matrix(seed, n)
    wanted = theirs(f)(rows.copy())
    np.testing.assert_allclose(ours(spec, rows, f), wanted, atol=1e-7)
    np.testing.assert_allclose(ours(spec, rows.astype(np.float32), f), wanted, atol=1e-5)


@CASES
@pytest.mark.parametrize(
    ("spec", "theirs"),
    [
        ("nnm", byzfl.NNM),
        ("arc", byzfl.ARC),
        ({"name": "clipping", "radius": 5}, lambda f: byzfl.Clipping(5.0)),
        ({"name": "bucketing", "size": 4}, lambda f: byzfl.Bucketing(4)),
    ],
)
def test_mixers(spec, theirs, seed, n, f, monkeypatch):
    rows, context = matrix(seed, n), Context(f)
    order = torch.randperm(n, generator=context.generator("bucketing")).argsort()
    monkeypatch.setattr(np.random, "permutation", lambda values: values[order])
    mixed = DEFENSES.resolve(spec).build().mix(torch.tensor(rows), context).apply(torch.tensor(rows))
    np.testing.assert_allclose(mixed, theirs(f)(rows.copy()), atol=1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_mda_finds_the_least_diameter(seed):
    """Several subsets often share it, and ByzFL takes the first of them."""
    rows = matrix(seed, 9)
    subsets = {subset: pdist(rows[list(subset)]).max() for subset in combinations(range(9), 6)}
    for result in (ours("mda", rows, 3), byzfl.MDA(3)(rows)):
        (chosen,) = (subset for subset in subsets if np.allclose(rows[list(subset)].mean(0), result))
        assert subsets[chosen] == min(subsets.values())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("spec", "theirs"), [("smea", byzfl.SMEA), ({"name": "caf", "among": "all"}, byzfl.CAF)])
def test_spectral_rules(spec, theirs, seed, monkeypatch):
    """ByzFL takes one step of power iteration, which is exact for rows on a line if it starts along it."""
    random = np.random.default_rng(seed)
    line = random.normal(size=30)
    rows = random.normal(size=(9, 1)) * line + 1
    monkeypatch.setattr(np.random, "randn", lambda size: line)
    np.testing.assert_allclose(ours(spec, rows, 3), theirs(3)(rows), atol=1e-8)


@pytest.mark.parametrize(
    ("spec", "theirs"),
    [
        ({"name": "lie", "ddof": 1}, byzfl.ALittleIsEnough(1.5)),
        ({"name": "fe", "epsilon": 2}, byzfl.InnerProductManipulation(2.0)),
        ("fe", byzfl.SignFlipping()),
        ({"name": "mimic", "row": 2}, byzfl.Mimic(2)),
        ({"name": "non_finite", "value": "inf"}, byzfl.Inf()),
    ],
)
def test_attacks(spec, theirs):
    rows = matrix(0, 7)
    np.testing.assert_allclose(make_attack(spec).craft(View(torch.tensor(rows), 2)), theirs(rows))


def test_gaussian_noise_has_the_same_law():
    from scipy.stats import ks_2samp

    np.random.seed(0)
    crafted = make_attack("gaussian", epsilon=3, mean=1).craft(View(torch.zeros(2, 4000), 1))
    assert ks_2samp(crafted[0], byzfl.Gaussian(1.0, 3.0)(np.zeros((2, 4000)))).pvalue > 0.01


def test_label_flipping_trains_on_the_same_labels():
    inputs, labels = torch.randn(10, 1, 28, 28), torch.arange(10)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(inputs, labels), 10)
    fixed = {"model_name": "fc_mnist", "device": "cpu", "loss_name": "NLLLoss", "momentum": 0.0, "nb_labels": 10}
    client = byzfl.Client(
        {**fixed, "LabelFlipping": True, "training_dataloader": loader, "store_per_client_metrics": False}
    )
    client.compute_gradients()
    inputs, flipped = make_attack("label_flip").poison(0, 10)(inputs, labels)
    gradients = torch.autograd.grad(client.criterion(client.model(inputs), flipped), list(client.model.parameters()))
    torch.testing.assert_close(torch.cat([g.flatten() for g in gradients]), client.get_flat_flipped_gradients())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("attack", "theirs"),
    [({"name": "lie", "ddof": 1}, byzfl.Optimal_ALittleIsEnough), ("fe", byzfl.Optimal_InnerProductManipulation)],
)
def test_the_search_does_as_much_harm(attack, theirs, seed):
    honest, rule = matrix(seed, 7), byzfl.MultiKrum(3)

    def probe(crafted):
        return torch.tensor(rule(np.concatenate([honest, np.tile(crafted, (3, 1))])))

    found = make_attack("search", attack=attack).craft(View(torch.tensor(honest), 3, probe=probe))
    rival = theirs(agg=rule, pre_agg_list=[], f=3, delta=1.0)(honest)
    harm = [np.linalg.norm(probe(crafted).numpy() - honest.mean(0)) for crafted in (found, rival)]
    assert harm[0] >= 0.95 * harm[1]
