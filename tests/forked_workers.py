"""Starts the workers of `ddp` by forking a process that has imported the libraries, which saves seconds for each.

They are real processes, which import nlpmt anew and talk over gloo. Tests of how a worker starts, of what it inherits
or of its parent need new interpreters, and do not use this.
"""

import multiprocessing
import os
import runpy
import sys
from functools import cache
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from unittest import mock

LIBRARIES = ["torch._dynamo", "transformers.models.bert.modeling_bert", "pandas", "joblib", "pytest"]


@cache
def _servers():
    """Two, so that neighbouring workers hash strings differently, as new interpreters do."""
    servers = forkserver.ForkServer(), forkserver.ForkServer()
    for server in servers:
        server.set_forkserver_preload(LIBRARIES)
        server.ensure_running()
    return servers


class ForkedWorker:
    """What torch's launcher and nlpmt use of a `Popen` of `python -m module argument`."""

    def __init__(self, args, env):
        streams = [Connection(os.dup(descriptor)) for descriptor in (1, 2)]
        self._process = multiprocessing.get_context("forkserver").Process(target=_work, args=(*args[-2:], env, streams))
        server = _servers()[int(env["RANK"]) % 2]
        with mock.patch.object(forkserver, "connect_to_new_process", server.connect_to_new_process):
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _work(module, argument, environment, streams):
    import numpy as np
    import torch

    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, stream in enumerate(streams, 1):
        os.dup2(stream.fileno(), descriptor)
    np.random.seed()
    torch.seed()
    launcher = multiprocessing.parent_process()  # the system takes the server for the parent
    os.getppid = lambda: launcher.pid if launcher.is_alive() else 1
    sys.argv = [module, argument]
    runpy.run_module(module, run_name="__main__", alter_sys=True)
