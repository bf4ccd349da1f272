import pytest

from nlpmt import UserError
from nlpmt.config import DeviceOptions
from nlpmt.parallel import Machine, choose_setup

STRATEGIES = {"single": "one", "dp": "threads", "ddp": "processes", "ring": "processes"}
CPU = "cpu"


def torchrun(rank, world, local_rank, local_world):
    values = {"RANK": rank, "WORLD_SIZE": world, "LOCAL_RANK": local_rank, "LOCAL_WORLD_SIZE": local_world}
    return {name: str(value) for name, value in values.items()} | {"MASTER_ADDR": "localhost", "MASTER_PORT": "1"}


def choose(options, gpus, environment):
    return choose_setup(DeviceOptions(**options), Machine(8, gpus, environment=environment), STRATEGIES)


@pytest.mark.parametrize(
    ("options", "gpus", "environment", "expected"),
    [
        # expected: strategy, replicas, this process's devices, threads each, rank, whether it launches workers
        ({}, 0, {}, ("single", 1, [CPU], None, 0, False)),
        ({}, 1, {}, ("single", 1, [0], None, 0, False)),
        ({}, 2, {}, ("ddp", 2, [0, 1], 4, 0, True)),
        ({"cuda": ()}, 2, {}, ("single", 1, [CPU], None, 0, False)),
        ({"cuda": (1,)}, 2, {}, ("single", 1, [1], None, 0, False)),
        ({"cuda": (3, 1)}, 4, {}, ("ddp", 2, [3, 1], 4, 0, True)),
        ({"strategy": "single"}, 4, {}, ("single", 1, [0], None, 0, False)),
        ({"replicas": 1}, 4, {}, ("single", 1, [0], None, 0, False)),
        ({"replicas": 2}, 4, {}, ("ddp", 2, [0, 1], 4, 0, True)),
        ({"replicas": 2}, 0, {}, ("ddp", 2, [CPU] * 2, 4, 0, True)),
        ({"strategy": "dp"}, 0, {}, ("dp", 8, [CPU] * 8, 1, 0, False)),
        ({"strategy": "dp"}, 2, {}, ("dp", 2, [0, 1], 4, 0, False)),
        ({"strategy": "dp", "cuda": (0, 0)}, 1, {}, ("dp", 2, [0, 0], 4, 0, False)),
        ({"strategy": "ddp"}, 0, {}, ("ddp", 8, [CPU] * 8, 1, 0, True)),
        ({"strategy": "ddp", "replicas": 3}, 0, {}, ("ddp", 3, [CPU] * 3, 2, 0, True)),
        ({"strategy": "ring", "replicas": 16}, 0, {}, ("ring", 16, [CPU] * 16, 1, 0, True)),
        ({}, 0, torchrun(1, 2, 1, 2), ("ddp", 2, [CPU], 4, 1, False)),
        ({}, 2, torchrun(3, 4, 1, 2), ("ddp", 4, [1], 4, 3, False)),
        ({"cuda": (2, 3), "replicas": 4}, 4, torchrun(2, 4, 0, 2), ("ddp", 4, [2], 4, 2, False)),
        ({"strategy": "single"}, 0, torchrun(0, 1, 0, 1), ("single", 1, [CPU], None, 0, False)),
        ({"strategy": "dp", "replicas": 2}, 0, {"OMP_NUM_THREADS": "3"}, ("dp", 2, [CPU] * 2, 3, 0, False)),
        ({}, 0, torchrun(1, 2, 0, 1) | {"OMP_NUM_THREADS": "1"}, ("ddp", 2, [CPU], 1, 1, False)),
        ({}, 0, torchrun(1, 2, 1, 2) | {"OMP_NUM_THREADS": "1"}, ("ddp", 2, [CPU], 4, 1, False)),
        ({}, 0, {"RANK": "5"}, ("single", 1, [CPU], None, 0, False)),
    ],
)
def test_what_is_chosen(options, gpus, environment, expected):
    setup = choose(options, gpus, environment)
    devices = [name if name == CPU else int(name.removeprefix("cuda:")) for name in setup.devices]
    assert (setup.strategy, setup.replicas, devices, setup.threads, setup.rank, setup.launch) == expected


@pytest.mark.parametrize(
    ("options", "gpus", "environment", "expected"),
    [
        # expected: strategy, replicas, and how many shards this process can compute at once
        ({"shards": 4}, 0, {}, ("single", 1, 8)),
        ({"shards": 4}, 0, {"OMP_NUM_THREADS": "3"}, ("single", 1, 3)),
        ({"shards": 4, "strategy": "dp"}, 0, {}, ("dp", 4, 8)),
        ({"shards": 2, "strategy": "ddp"}, 0, {}, ("ddp", 2, 8)),
        ({"shards": 4}, 8, {}, ("ddp", 4, 4)),
        ({"shards": 4}, 2, {}, ("ddp", 2, 2)),
        ({"shards": 1}, 8, {}, ("single", 1, 1)),
        ({"shards": 4}, 8, torchrun(1, 4, 1, 4), ("ddp", 4, 1)),
    ],
)
def test_automatic_replicas_stay_within_the_shards(options, gpus, environment, expected):
    setup = choose(options, gpus, environment)
    assert (setup.strategy, setup.replicas, setup.shards_at_once) == expected


@pytest.mark.parametrize(
    ("options", "gpus", "environment", "message"),
    [
        ({"shards": 2, "replicas": 3}, 0, {}, "replicas = 3, but shards = 2 .* replicas = 2 or fewer.*shards = 3 or"),
        ({"shards": 2, "cuda": (0, 1, 2)}, 4, {}, "cuda lists 3 GPUs.* List at most 2"),
        ({"shards": 2}, 0, torchrun(0, 4, 0, 2), "torchrun started 4 workers.* Start at most 2"),
        ({"cuda": (0,)}, 0, {}, "sees no GPU"),
        ({"cuda": (0, 2)}, 2, {}, "only GPUs 0 to 1"),
        ({"strategy": "dpp"}, 0, {}, "Did you mean"),
        ({"strategy": "single", "replicas": 2}, 0, {}, "has one"),
        ({"strategy": "single", "cuda": (0, 1)}, 2, {}, "cuda chooses 2 GPUs"),
        ({"strategy": "dp", "replicas": 2}, 1, {}, "would run 2 replicas"),
        ({"strategy": "ddp", "cuda": (0, 0)}, 1, {}, "a GPU twice"),
        ({"strategy": "dp"}, 0, torchrun(0, 2, 0, 2), "torchrun started 2"),
        ({"replicas": 3}, 0, torchrun(0, 2, 0, 2), "torchrun started 2"),
        ({}, 1, torchrun(0, 2, 0, 2), "would run 2 replicas"),
        ({}, 0, torchrun(2, 2, 0, 2), "outside its group"),
        ({}, 0, torchrun("x", 2, 0, 2), "RANK is 'x'"),
        ({}, 0, {"RANK": "0", "WORLD_SIZE": "2"}, "not LOCAL_RANK"),
    ],
)
def test_what_is_refused(options, gpus, environment, message):
    with pytest.raises(UserError, match=message):
        choose(options, gpus, environment)
