"""The `mlflow` logger."""

import logging
import os
import re
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from nlpmt import process_state
from nlpmt.errors import RunError
from nlpmt.training.loggers.base import Logger, final_scores, register_logger

_ID_TAG = "nlpmt_run_id"  # MLflow draws the ids of its runs itself


@register_logger("mlflow")
class MlflowLogger(Logger):
    """Uses a client of its own, and so leaves alone a run that the calling program has open."""

    def __init__(self, run_dir: Path, run_id: str, settings: Mapping[str, Any]) -> None:
        from mlflow import MlflowClient

        super().__init__(run_dir, run_id, settings)
        with ExitStack() as stack:
            # MLflow prints a traceback for an error that it also raises.
            stack.enter_context(process_state.log_level(logging.getLogger("mlflow"), logging.CRITICAL))
            self._client = MlflowClient()
            self._id = self._open_run()
            self._exit_stack = stack.pop_all()
        # A request blocks, so a thread makes it. MLflow's own queue would report an error for each one that fails.
        self._thread = ThreadPoolExecutor(1)
        self._request: Future[Any] | None = None
        self._unsent: list[Any] = []

    def _open_run(self) -> str:
        from mlflow import MlflowException
        from mlflow.entities import Param

        client, name = self._client, os.environ.get("MLFLOW_EXPERIMENT_NAME") or self.settings["exp_name"]
        if client.get_experiment_by_name(name) is None:
            with suppress(MlflowException):  # a parallel run may be creating it
                client.create_experiment(name)
        if (experiment := client.get_experiment_by_name(name)) is None:
            raise RunError(f"MLflow did not create the experiment {name!r}.")
        if earlier := client.search_runs([experiment.experiment_id], f"tags.{_ID_TAG} = '{self.run_id}'"):
            client.update_run(earlier[0].info.run_id, "RUNNING")
            return earlier[0].info.run_id
        run = client.create_run(experiment.experiment_id, None, {_ID_TAG: self.run_id}, self.settings["run_name"])
        client.log_batch(run.info.run_id, params=[Param(_key(key), str(value)) for key, value in self.settings.items()])
        return run.info.run_id

    def log(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        self._add(step, {f"{phase}/{name}": value for name, value in values.items()})
        if self._request is None or self._request.done():
            self._send()

    def close(self, results: Mapping[str, Any] | None) -> None:
        self._add(0, final_scores(results) if results else {})
        self._exit_stack.callback(self._client.set_terminated, self._id, "FINISHED" if results else "KILLED")
        with self._exit_stack, self._thread:
            self._send().result()

    def _add(self, step: int, values: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        self._unsent += [Metric(_key(name), value, int(time.time() * 1000), step) for name, value in values.items()]

    def _send(self) -> Future[Any]:
        if self._request:
            self._request.result()  # raises its error
        batch, self._unsent = self._unsent, []
        self._request = self._thread.submit(self._client.log_batch, self._id, batch, synchronous=True)
        return self._request


def _key(name: str) -> str:
    """MLflow refuses a name with any other character."""
    return re.sub(r"[^\w/. -]", "_", name)
