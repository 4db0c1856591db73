"""Users' own data files."""

import numpy as np
import pandas as pd
import pytest

from fl_modules.data import DATASETS, PARTITIONS, format_of
from fl_modules.data.partitions import Division
from fl_modules.errors import InputError

CLEAN = "site,x,y,label\n" + "".join(f"{'abc'[i % 3]},{i}.5,{i * i % 7},{i % 2}\n" for i in range(30))


def load(folder, text, name="data.csv", **options):
    if text is not None:
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    spec = {"name": format_of(name), "path": name, **({} if "npz" in name else {"client": "site"}), **options}
    return DATASETS.resolve(spec).build().load(folder)


def assert_same(first, second):
    for part in ("inputs", "labels", "test_inputs", "test_labels", "owners"):
        assert np.array_equal(getattr(first, part), getattr(second, part))


def test_a_clean_file(tmp_path):
    (tmp_path / "test.csv").write_text("label,y,x\nb,7,5\n")
    data = load(tmp_path, "site,x,y,label\ns,1,7,a\nt,3,7,b\n", test="test.csv")
    assert (data.inputs.tolist(), data.test_inputs.tolist()) == ([[-1, 0], [1, 0]], [[3, 0]])
    assert (data.labels.tolist(), data.test_labels.tolist(), data.owners.tolist()) == ([0, 1], [1], ["s", "t"])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
        ("Our survey, 2026\n\n" + CLEAN.replace("\n", "\n\n") + ",,,\n", {}),
        (CLEAN.replace(",", " , ").replace("label", "Label"), {}),
        (CLEAN.replace(",0\n", ",no\n").replace(",1\n", ",yes\n"), {}),
        (CLEAN.replace(",1\n", ",1.0\n", 3), {}),
        (CLEAN.replace("\n", ",,\n"), {}),
        ("".join(f"{number or ''},{line}\n" for number, line in enumerate(CLEAN.splitlines())), {}),
        (CLEAN.replace("\n", ",note\n"), {"drop": "note"}),
    ],
    ids=range(11),
)
def test_a_file_as_people_save_it(tmp_path, text, options):
    assert_same(load(tmp_path, text, **options), load(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2.5", "", 1), "row 4, column 'x' has no value"),
        (CLEAN.replace("2.5", "NaN", 1), "row 4, column 'x' has no value"),
        (CLEAN.replace("4,0\n", "4,\n", 1), "row 4, column 'label' has no value"),
        (CLEAN.replace("2.5", "two", 1), "row 4, column 'x' holds 'two'"),
        (CLEAN.replace("2.5", "2,5", 1), "row 4 has 5 values"),
        (CLEAN.replace(",", ";").replace(".", ","), "set `decimal`"),
        (CLEAN.replace("label", "class"), "no column 'label'; set `target`"),
        (CLEAN.replace("site", "sites"), "did you mean 'sites'"),
        (CLEAN.replace(",y,", ",x,"), "two columns named 'x'"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("site,x,label\n", "needs some rows"),
        ("", r"data\.csv: it is empty"),
        (CLEAN.replace("b,4.5", "B,4.5"), "row 6, column 'site' has 'B' beside 'b'"),
    ],
    ids=range(13),
)
def test_a_bad_file_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_a_typeset_minus_sign(tmp_path):
    assert_same(load(tmp_path, CLEAN.replace(",2.5", ",−2.5")), load(tmp_path, CLEAN.replace(",2.5", ",-2.5")))


def test_parquet_equals_csv(tmp_path):
    wanted = load(tmp_path, CLEAN)
    table = pd.read_csv(tmp_path / "data.csv")
    table.to_parquet(tmp_path / "data.parquet")
    assert_same(load(tmp_path, None, "data.parquet"), wanted)
    table.assign(x=table["x"].mask(table.index == 2)).to_parquet(tmp_path / "data.parquet")
    with pytest.raises(InputError, match="row 3, column 'x' has no value"):
        load(tmp_path, None, "data.parquet")


def test_npz_takes_either_layout_of_images(tmp_path):
    images, labels = np.random.default_rng(0).integers(256, size=(10, 5, 4, 3), dtype=np.uint8), np.arange(10) % 2
    np.savez(tmp_path / "a.npz", x=images, y=labels)
    np.savez(tmp_path / "b.npz", X_train=np.moveaxis(images, -1, 1), y_train=labels[:, None])
    assert_same(data := load(tmp_path, None, "a.npz"), load(tmp_path, None, "b.npz"))
    assert (data.inputs.shape, data.inputs.min(), data.inputs.max()) == ((8, 3, 5, 4), -1, 1)


def test_npz_runs_no_pickle_and_names_a_missing_value(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}, {}]), y=[0, 1])
    with pytest.raises(InputError, match="plain arrays"):
        load(tmp_path, None, "a.npz")
    np.savez(tmp_path / "a.npz", x=[[0, 1], [2, np.nan]] * 5, y=[0, 1] * 5)
    with pytest.raises(InputError, match=r"example 2 has a missing or infinite value at index \[1\]"):
        load(tmp_path, None, "a.npz")


def test_the_column_partition(tmp_path):
    data, column = load(tmp_path, CLEAN), PARTITIONS.resolve("column")
    assert [set(data.owners[own]) for own in Division(column, 3, 0).split(data).clients] == [{"a"}, {"b"}, {"c"}]
    with pytest.raises(InputError, match="names 3 clients, not 5"):
        Division(column, 5, 0).split(data)


def test_shards_give_each_client_few_classes():
    from support import digits

    clients = Division(PARTITIONS.resolve("shards"), 50, 0).split(digits()).clients
    assert sorted(np.concatenate(clients)) == list(range(1438))
    assert {len(own) for own in clients} == {28, 29}
    assert np.median([len(set(digits().labels[own])) for own in clients]) == 2
