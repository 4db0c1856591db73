import struct
import urllib.error

import numpy as np
import pytest
from PIL import Image

from fl_modules.data import DATASETS, PARTITIONS
from fl_modules.data.participation import cohort, honest_clients, share_of
from fl_modules.data.partitions import Division
from fl_modules.errors import InputError
from support import digits


def load(spec, folder):
    return DATASETS.resolve(spec).build().load(folder)


def split(partition="iid", clients=100, seed=0, **more):
    return Division(PARTITIONS.resolve(partition), clients, seed, **more).split(digits())


def test_digits_are_scikit_learns():
    from sklearn.datasets import load_digits

    data, theirs = digits(), load_digits()
    pixels = np.concatenate([data.inputs, data.test_inputs])
    assert np.array_equal(np.unique(pixels, return_counts=True)[1], np.unique(theirs.data, return_counts=True)[1])
    assert np.array_equal(np.bincount(np.concatenate([data.labels, data.test_labels])), np.bincount(theirs.target))
    assert (data.inputs.mean(), data.inputs.std()) == pytest.approx((0, 1), abs=1e-5)


@pytest.mark.parametrize(("name", "place"), [("mnist", "MNIST"), ("fashion_mnist", "FashionMNIST")])
def test_idx_files_are_read_and_standardised_by_the_training_set(tmp_path, name, place):
    (raw := tmp_path / place / "raw").mkdir(parents=True)
    for part, pixels in (("train", [0, 200]), ("t10k", [250, 250])):
        images = np.repeat(pixels, 784).astype(np.uint8).tobytes()
        (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, 2, 28, 28) + images)
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 2) + bytes([3, 7]))
    data = load(name, tmp_path)
    assert data.inputs.shape == (2, 1, 28, 28)
    assert (data.inputs[:, 0, 0, 0].tolist(), data.test_inputs[0, 0, 0, 0]) == ([-1, 1], 1.5)


def test_cifar_batches_are_read_by_channel(tmp_path, monkeypatch):
    import pickle

    monkeypatch.setattr(
        "torchvision.datasets.cifar.check_integrity", lambda *_: True
    )  # ours are not the official bytes
    (batches := tmp_path / "cifar-10-batches-py").mkdir()
    red = np.repeat(np.array([[255, 0, 0]] * 2, dtype=np.uint8), 1024, 1)
    for file in DATASETS.resolve("cifar10").build().expected(tmp_path):
        file.write_bytes(pickle.dumps({"data": red, "labels": [0, 1]}))
    (batches / "batches.meta").write_bytes(pickle.dumps({"label_names": ["a", "b"]}))
    data = load("cifar10", tmp_path)
    assert data.inputs.shape == (10, 3, 32, 32)
    assert data.inputs.mean((0, 2, 3)).tolist() == [1, -1, -1]


@pytest.mark.parametrize(
    ("name", "file", "place"),
    [
        ("mnist", "train-images-idx3-ubyte.gz", "MNIST/raw"),
        ("cifar10", "cifar-10-python.tar.gz", ""),
        ("phishing", "binary/phishing", "phishing.libsvm"),
    ],
)
def test_a_failed_download_says_which_file_to_put_where(tmp_path, monkeypatch, name, file, place):
    def offline(*_, **__):
        raise urllib.error.URLError("no network")

    monkeypatch.setattr("urllib.request.OpenerDirector.open", offline)
    with pytest.raises(InputError) as refusal:
        DATASETS.resolve(name).build().digest(tmp_path)
    assert file in str(refusal.value)
    assert str(tmp_path / place) in str(refusal.value)


def test_an_image_folder_with_stray_files_and_mixed_sizes(tmp_path):
    for part in ("train", "test"):
        for label, colour in (("cat", "red"), ("dog", "blue")):
            (group := tmp_path / "pets" / part / label).mkdir(parents=True)
            for number, size in enumerate([(6, 4), (6, 4), (20, 20)]):
                Image.new("RGBA" if number else "RGB", size, colour).save(group / f"{number}.PNG")
            (group / "Thumbs.db").write_text("x")
            (group / "._0.png").write_text("x")
    spec = {"name": "images", "path": "pets"}
    data = load(spec, tmp_path)
    assert (data.inputs.shape, data.classes) == ((6, 3, 4, 6), ["cat", "dog"])
    assert (data.test_inputs[:, 0].mean((1, 2)) == 1 - 2 * data.test_labels).all()

    source = DATASETS.resolve(spec).build()
    before = source.digest(tmp_path)
    (group / "0.PNG").rename(group.with_name("cat") / "9.PNG")
    assert source.digest(tmp_path) != before
    (group / "broken.jpg").write_text("x")
    with pytest.raises(InputError, match=r"broken\.jpg"):
        load(spec, tmp_path)


def test_libsvm(tmp_path):
    (tmp_path / "a.libsvm").write_bytes(b"\xef\xbb\xbf+1 1:0.5 3:2\r\n\r\n-1 2:1\r\n")
    (tmp_path / "b.libsvm").write_text("-1 1:4\n")
    data = load({"name": "libsvm", "path": "a.libsvm", "test": "b.libsvm"}, tmp_path)
    assert (data.inputs.tolist(), data.labels.tolist()) == ([[0.5, 0, 2], [0, 1, 0]], [1, 0])
    assert (data.test_inputs.tolist(), data.classes) == ([[4, 0, 0]], ["-1", "1"])


@pytest.mark.parametrize("concentration", [None, 1e-300, 1e-4, 0.5, 1e6])
def test_partitions_share_out_every_example_once_and_equally(concentration):
    parts = split({"name": "dirichlet", "concentration": concentration} if concentration else "iid", validation=0.1)
    assert sorted(np.concatenate([*parts.clients, parts.validation])) == list(range(1438))
    assert {len(examples) for examples in parts.clients} == {12, 13}
    assert len(parts.validation) == 144


@pytest.mark.parametrize("concentration", [0.1, 1, 10])
def test_dirichlet_shares_have_the_dirichlets_variance(concentration):
    spec = {"name": "dirichlet", "concentration": concentration}
    clients = [examples for seed in range(100) for examples in split(spec, 2, seed, samples=60).clients]
    shares = np.array([np.bincount(digits().labels[examples], minlength=10) / 60 for examples in clients])
    assert shares.var() == pytest.approx(0.09 / (10 * concentration + 1), rel=0.15)


def test_more_samples_than_the_data_holds_is_refused():
    with pytest.raises(InputError, match="samples: 15 for each of 100 clients"):
        split(samples=15)


def test_shares_round_half_up():
    assert [share_of(30, 0.05), share_of(10, 0.25), share_of(10, 0.35), share_of(50, 0.29)] == [2, 3, 4, 15]


def test_more_attackers_include_the_fewer():
    assert (honest_clients(3, 100, 30) <= honest_clients(3, 100, 10)).all()


def test_both_kinds_of_sampling():
    honest = honest_clients(0, 100, 30)
    uniform, stratified = (
        np.array([(~honest[cohort(0, t, honest, 0.1, kind)]).sum() for t in range(3000)]) for kind in (False, True)
    )
    assert set(stratified) == {3}
    assert [(uniform > 3).mean(), (uniform >= 5).mean()] == pytest.approx([0.346, 0.138], abs=0.025)
