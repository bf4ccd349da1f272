"""The `mlflow` logger."""

import os
import re
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from nlpmt.training.loggers.base import Logger, final_scores, register_logger

_ID_TAG = "nlpmt_run_id"  # MLflow draws the ids of its runs itself


@register_logger("mlflow")
class MlflowLogger(Logger):
    """Uses a client of its own, and so leaves alone a run that the calling program has open."""

    def __init__(self, run_dir: Path, run_id: str, settings: Mapping[str, Any]) -> None:
        from mlflow import MlflowClient, MlflowException
        from mlflow.entities import Param

        super().__init__(run_dir, run_id, settings)
        client = self._client = MlflowClient()
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or settings["exp_name"]
        with suppress(MlflowException):  # it may exist, or a parallel run may be creating it
            client.create_experiment(name)
        experiment: Any = client.get_experiment_by_name(name)
        if earlier := client.search_runs([experiment.experiment_id], f"tags.{_ID_TAG} = '{run_id}'"):
            self._id = earlier[0].info.run_id
            client.update_run(self._id, "RUNNING")
        else:
            run = client.create_run(experiment.experiment_id, tags={_ID_TAG: run_id}, run_name=settings["run_name"])
            self._id = run.info.run_id
            client.log_batch(self._id, params=[Param(_key(key), str(value)) for key, value in settings.items()])
        # A request blocks, so a thread makes it. MLflow's own queue would report an error for each one that fails.
        self._thread = ThreadPoolExecutor(1)
        self._request: Future[Any] | None = None
        self._unsent: list[Any] = []

    def log(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        self._add(step, {f"{phase}/{name}": value for name, value in values.items()})
        if self._request is None or self._request.done():
            self._send()

    def close(self, results: Mapping[str, Any] | None) -> None:
        self._add(0, final_scores(results) if results else {})
        try:
            with self._thread:
                self._send().result()
        finally:
            self._client.set_terminated(self._id, "FINISHED" if results else "KILLED")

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
