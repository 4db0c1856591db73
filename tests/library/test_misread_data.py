"""Files that could be misread are read rightly or refused, and the valid files that resemble them load."""

import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from fl_modules.data import DATASETS, format_of
from fl_modules.errors import InputError

ROWS = np.arange(400)
NOISE = np.random.default_rng(0).normal(size=400).round(3)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(name, **options):
    return DATASETS.resolve({"name": format_of(name), "path": f"./{name}", **options}).build().load(Path())


def write(name, x, y):
    """One feature and the labels, in the format of the name's suffix."""
    if name.endswith("npz"):
        np.savez(name, x=x, y=y)
    elif name.endswith("libsvm"):
        Path(name).write_text("".join(f"{label} 1:{value}\n" for value, label in zip(x, y, strict=True)))
    else:
        write_table(name, a=x, label=y)
    return name


def write_table(name, **columns):
    table = pd.DataFrame({"a": NOISE, "label": ROWS // 200} | columns)
    table.to_csv(name, index=False) if name.endswith("csv") else table.to_parquet(name)
    return name


def with_notes(notes, place):
    lines = [["a", "label"], *([str(NOISE[row]), str(row % 2)] for row in ROWS)]
    for number, cells in enumerate(lines, 1):
        cells.insert(place, "note" if number == 1 else notes.get(number, "ok"))
    Path("d.csv").write_text("".join(",".join(cells) + "\n" for cells in lines))
    return "d.csv"


def count(data):
    return len(data.labels) + len(data.test_labels)


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(
    "others",
    [{}, {90: '"short'}, {90: '6"'}, {43: '6"'}, {90: '"a, b"'}, {90: '"'}, {401: "x" * 200_000}],
    ids=range(7),
)
def test_a_stray_quote_is_refused_with_its_line(others, place):
    with pytest.raises(InputError, match=r"d\.csv: a quotation mark on line 42 "):
        load(with_notes({42: '"tall', **others}, place), drop="note")


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(
    "note",
    [
        '"two\nlines"',
        '"a, b, c\nd, e, f\n\ng, h, i" ',
        '"said ""hi""\nand left"',
        '6" tall',
        '"tall" man',
        "x" * 200_000,
    ],
    ids=range(6),
)
def test_proper_quotes_lose_no_row(note, place):
    assert count(load(with_notes({42: note, 401: note}, place), drop="note")) == 400


@pytest.mark.parametrize("suffix", ["csv", "parquet", "libsvm"])
def test_a_test_label_that_training_lacks_is_refused(suffix):
    train = write(f"d.{suffix}", NOISE, ROWS % 2)
    with pytest.raises(InputError, match=rf"t\.{suffix}: no training example has the test label '-1'"):
        load(train, test=write(f"t.{suffix}", NOISE, ROWS % 2 * 2 - 1))
    assert load(train, test=write(f"t.{suffix}", NOISE, ROWS * 0 + 1.0)).classes == ["0", "1"]


def test_a_rare_class_may_fall_in_the_held_out_fifth():
    data = load(write("d.csv", NOISE, np.where(ROWS < 18, ROWS + 2, ROWS % 2)))
    assert set(data.test_labels) - set(data.labels)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", ROWS),
        ("n", ROWS[::-1] + 1.0),
        ("n", np.random.default_rng(0).permutation(400) * 10 + 5000),
        ("n", np.delete(np.arange(500), np.s_[::5])),
        ("n", ROWS + 10**18),
        ("PatientID", ROWS // 4 * 977),
        ("Order No.", ROWS**2),
    ],
    ids=range(7),
)
def test_an_id_is_refused_until_dropped_or_kept(suffix, name, values):
    file = write_table(f"d.{suffix}", **{name: values})
    with pytest.raises(InputError, match=f"column '{name.lower()}' looks like a row number or an id"):
        load(file)
    assert (load(file, drop=name).inputs.shape, load(file, keep=[name]).inputs.shape) == ((320, 1), (320, 2))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("time", ROWS / 8),
        ("age", 18 + ROWS // 6),
        ("paid", np.sort(np.random.default_rng(0).choice(100_000, 400, replace=False))),
        ("year", 1990 + ROWS % 30),
        ("store_id", ROWS % 5),
        ("mass index", 15 + ROWS % 25),
    ],
    ids=range(6),
)
def test_a_sorted_or_whole_feature_is_no_id(name, values):
    assert load(write_table("d.csv", **{name: values})).inputs.shape == (320, 2)


@pytest.mark.parametrize("suffix", ["csv", "libsvm", "npz"])
@pytest.mark.parametrize(
    ("rows", "low", "high", "step", "slope"),
    [
        (400, 50_000, 900_000, 1, 0),
        (400, 100, 400, 1, 0),
        (3000, 100, 400, 500, 0),
        (4000, 18, 90, 1, 0.1),
        (3000, 1, 300, 1, 0.1),
    ],
)
def test_a_quantity_is_refused_as_a_target(suffix, rows, low, high, step, slope):
    random = np.random.default_rng(0)
    prices = random.integers(low, high, rows) * step
    with pytest.raises(InputError, match=rf"d\.{suffix}: the target looks like a quantity"):
        load(write(f"d.{suffix}", random.normal(size=rows) + slope * prices, prices))


@pytest.mark.parametrize(
    ("labels", "slope"),
    [
        (np.random.default_rng(0).integers(100, size=400), 1),
        (np.arange(3000) % 1000 + 1, 1),
        (np.repeat(np.arange(100), 200 // np.arange(1, 101) ** 2 + 1), 1),
        (np.random.default_rng(0).integers(100, size=1000) * 37 + 1000, 0),
        (np.arange(1000) % 200 * 37 + 1000, 0),
    ],
    ids=["a hundred", "a thousand", "a long tail", "codes", "balanced codes"],
)
def test_many_real_classes_load(labels, slope):
    x = np.random.default_rng(1).normal(size=len(labels)) + slope * labels
    assert load(write("d.csv", x, labels)).classes == [str(label) for label in np.unique(labels)]


def test_prices_with_a_currency_sign_are_refused_and_names_are_not():
    prices = np.random.default_rng(0).integers(900, 1200, 400)
    with pytest.raises(InputError, match="the target looks like a quantity"):
        load(write("d.csv", NOISE, [f"${price:,}" for price in prices]))
    assert len(load(write("d.csv", NOISE, [f"c{price}" for price in prices])).classes) == len(set(prices))


def test_fractions_with_a_decimal_comma_are_no_classes():
    Path("d.csv").write_text("a;label\n" + "1,5;0,5\n2,5;1,5\n" * 5)
    with pytest.raises(InputError, match=r"whole numbers, but one is 0\.5"):
        load("d.csv", decimal=",")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "ids",
    [[10**18 + n for n in range(4)], [f"{10**30 + n}" for n in range(4)], ["7", "007", "1.1", "1.10"]],
    ids=range(3),
)
def test_long_or_similar_ids_stay_apart(suffix, ids):
    data = load(write_table(f"d.{suffix}", site=ids * 100), client="site")
    assert set(map(str, data.owners)) == set(map(str, ids))


def test_long_labels_stay_apart():
    assert load(write("d.csv", NOISE, 10**18 + ROWS % 2)).classes == [str(10**18), str(10**18 + 1)]


def test_ids_that_were_saved_as_floats_are_refused():
    with pytest.raises(InputError, match=r"row 2, column 'site' holds 1e\+18, which has lost digits"):
        load(write_table("d.csv", site=1e18 + ROWS), client="site")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"test_x": NOISE, "test_y": ROWS % 2}, "would be ignored: test_x, test_y"),
        ({"X_train": NOISE}, "two names for one array: x, X_train"),
        ({"y_test": ROWS % 2}, "needs both x_test and y_test"),
        ({"x_test": NOISE, "y_test": ROWS % 3}, "the test label '2'"),
        ({"x_test": np.ones((400, 2)), "y_test": ROWS % 2}, r"training inputs are \[1\], and test inputs \[2\]"),
        ({"client": ROWS[:7]}, r"client needs one value for each of the 400 rows of x, but has shape \[7\]"),
        ({"client": np.arange(401)}, "client needs one value"),
        ({"client": 3}, "client needs one value"),
        ({"client": NOISE * np.nan}, "ids in client must be names or whole numbers, but one is nan"),
        ({"client": 1e18 + ROWS}, "have lost digits"),
        ({"y": np.eye(2)[ROWS % 2]}, "y needs one value"),
        ({"y": (ROWS % 2).reshape(2, 200)}, "y needs one value"),
        ({"y": ROWS % 2 * 1j}, "y must hold whole numbers or text"),
        ({"y": np.where(ROWS % 2, 1, np.inf)}, "but one is inf"),
        ({"x": 1.0}, "x must hold rows of real numbers"),
        ({"x": np.zeros((400, 0))}, "x must hold rows of real numbers"),
        ({"x": NOISE.astype(str)}, "x must hold rows of real numbers"),
        ({"x": NOISE * 1e300}, "example 1 has a missing or infinite value"),
        ({"x": np.ones((400, 2, 2), "u1"), "x_test": np.ones((1, 2, 2)), "y_test": [0]}, "only bytes are scaled"),
    ],
    ids=range(19),
)
def test_a_malformed_archive_is_refused(arrays, message):
    np.savez("d.npz", **{"x": NOISE, "y": ROWS % 2} | arrays)
    with pytest.raises(InputError, match=rf"d\.npz: .*{message}"):
        load("d.npz")


def test_a_damaged_archive_is_refused():
    np.savez_compressed("d.npz", x=NOISE, y=ROWS % 2)
    content = Path("d.npz").read_bytes()
    for damaged in (b"", content[:500], content[:60] + bytes(50) + content[110:]):
        Path("d.npz").write_bytes(damaged)
        with pytest.raises(InputError, match="not a NumPy archive"):
            load("d.npz")
    with zipfile.ZipFile("d.npz", "w") as archive:
        archive.writestr("x", "1")
        archive.writestr("y", "1")
    with pytest.raises(InputError, match="x must hold rows"):
        load("d.npz")


def test_an_archives_other_arrays_can_be_dropped():
    images = np.zeros((400, 6, 5, 4), "u1")
    np.savez("d.npz", x=images, y=[b"no", b"yes"] * 200, client=10**18 + ROWS[:, None] % 4, notes=np.array([{}]))
    data = load("d.npz", drop="notes")
    assert (data.inputs.shape, data.classes, len(set(data.owners))) == ((320, 4, 6, 5), ["no", "yes"], 4)


def test_a_wide_libsvm_file_loads_only_if_it_fits(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**9))
    Path("d.libsvm").write_text("1 1:1 1355191:1\n-1 2:1\n" * 10_000)
    with pytest.raises(InputError, match=r"d\.libsvm: 20,000 rows of 1,355,191 features take 108\.4 GB"):
        load("d.libsvm")
    Path("d.libsvm").write_text("1 1:1 1355191:1\n-1 2:1\n" * 3)
    assert load("d.libsvm").inputs.shape == (5, 1_355_191)


@pytest.mark.parametrize("text", ["", "1 99999999999999999999:1\n", "1,2 1:1\n", "1 1:nan\n0 1:1\n" * 5], ids=range(4))
def test_a_malformed_libsvm_file_is_refused(text):
    Path("d.libsvm").write_text(text)
    with pytest.raises(InputError, match=r"d\.libsvm: "):
        load("d.libsvm")
