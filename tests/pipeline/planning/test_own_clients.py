"""A dataset that names its clients is divided among them."""

import numpy as np
import pytest

import byzlab
from byzlab.planning.planner import Planner
from byzlab.project.folder import Project
from byzlab.studies.kinds import open_study
from support import report, train, write_params

SITES = np.repeat([7, 8, 9], [200, 100, 50])
DATASETS = {
    "table": {"path": "./data.csv", "client": "site"},
    "arrays": {"path": "./data.npz"},
    "unowned": {"path": "./unowned.npz"},
}


@pytest.fixture
def plan(folder):
    inputs, labels = np.random.default_rng(0).normal(size=(len(SITES), 2)), np.arange(len(SITES)) % 2
    np.savetxt("data.csv", np.c_[inputs, labels, SITES], "%g", ",", header="a,b,label,site", comments="")
    np.savez("data.npz", x=inputs, y=labels, client=SITES)
    np.savez("unowned.npz", x=inputs, y=labels)

    def planned(**study):
        write_params(top={"datasets": DATASETS}, mine=study)
        (run,) = open_study(Planner(Project.open()), "mine").check()
        return run.row["partition"], run.row["clients"]

    return planned


@pytest.mark.parametrize("dataset", ["table", "arrays"])
@pytest.mark.parametrize("study", [{"participation": 1}, {"algorithm": "personalized"}])
@pytest.mark.parametrize("given", [{}, {"clients": 3}, {"partition": "column"}])
def test_the_data_gives_the_partition_and_the_number_of_clients(plan, dataset, study, given):
    assert plan(dataset=dataset, **study, **given) == ("column", 3)


def test_the_usual_defaults_hold_otherwise(plan):
    assert plan(dataset="table", partition="iid") == plan(dataset="unowned") == ("iid", 100)


def test_own_clients_may_have_fewer_examples_than_personalizations_samples(plan, trained):
    np.savez("data.npz", x=np.eye(60), y=np.arange(60) % 2, client=np.arange(60) % 3)
    (record,) = train(top={"datasets": DATASETS}, mine={"algorithm": "personalized", "dataset": "arrays", "rounds": 1})
    assert sum(name.startswith("accuracy_client_") for name in record["summary"]) == 3


def test_it_trains_on_them_and_its_reports_stand_in_for_absent_data(plan, folder, trained):
    study = {"dataset": "table", "participation": 1, "rounds": 1}
    plan(**study)
    byzlab.run("mine")
    assert (report("mine", "partition.csv")["size"] / 280).tolist() == pytest.approx([4 / 7, 2 / 7, 1 / 7], abs=0.04)
    (folder / "data.csv").unlink()
    assert plan(**study) == ("column", 3)
