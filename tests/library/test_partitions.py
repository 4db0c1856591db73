"""What the server holds, and which partitions are refused."""

import numpy as np
import pytest

from fl_modules.data import PARTITIONS
from fl_modules.data.partitions import Division
from fl_modules.errors import InputError
from fl_modules.registry import Choice
from support import digits


def split(partition="iid", **settings):
    choice = Choice("mine", {}, "mine", partition) if callable(partition) else PARTITIONS.resolve(partition)
    return Division(choice, 10, 0, **settings).split(digits())


@pytest.mark.parametrize("partition", ["iid", "shards", {"name": "dirichlet", "concentration": 0.5}])
@pytest.mark.parametrize(("samples", "copied"), [(None, 100), (125, 56), (50, 0)])
def test_the_servers_examples_change_no_clients(partition, samples, copied):
    alone, served = (split(partition, samples=samples, validation=0.1, server_samples=count) for count in (0, 100))
    assert [own.tolist() for own in alone.clients] == [own.tolist() for own in served.clients]
    assert np.array_equal(alone.validation, served.validation)
    assert (len(alone.server), len(set(served.server) - set(served.validation))) == (0, 100)
    from_each = [np.isin(own, served.server).sum() for own in served.clients]
    assert sum(from_each) == copied
    assert max(from_each) < 25, "the copies come from all over"


def test_the_server_cannot_hold_more_than_there_is():
    with pytest.raises(InputError, match="server_samples: 1439 is more than the 1438"):
        split(server_samples=1439)


@pytest.mark.parametrize(
    ("partition", "message"),
    [
        (lambda pool: [*np.array_split(pool.examples, 9), pool.examples[:0]], "mine leaves client 9 of 10 with no"),
        (lambda pool: [[], *np.array_split(pool.examples, 9)], "mine leaves client 0 of 10 with no"),
        (lambda pool: np.array_split(pool.examples, 9), "10 arrays, one for each client, but gave 9"),
        (lambda pool: None, "but gave 0"),
        (lambda pool: [pool.examples > 5] * 10, "arrays of indices"),
        (lambda pool: np.array_split(np.arange(1438), 10), "not among `pool.examples`"),
    ],
)
def test_an_unusable_partition_is_refused(partition, message):
    with pytest.raises(InputError, match=message):
        split(partition, validation=0.1)


def test_a_partition_may_give_lists_that_overlap():
    clients = split(lambda pool: ([0, client] for client in range(1, 11))).clients
    assert [own.tolist() for own in clients] == [[0, client] for client in range(1, 11)]
