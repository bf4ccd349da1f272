"""The worker of test_same_bits.py: many runs in one process group, since starting one takes longer than they do."""

from unittest import mock

import torch.distributed as dist

from nlpmt.parallel.launch import serve
from nlpmt.runs.worker import work


def run_all(files, runs):
    dist.init_process_group("gloo")
    with mock.patch.multiple(dist, init_process_group=mock.DEFAULT, destroy_process_group=mock.DEFAULT):
        return [work(files, overrides) for overrides in runs]


if __name__ == "__main__":
    serve(run_all)
