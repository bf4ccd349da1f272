"""The `wandb` logger, for Weights & Biases."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nlpmt.training.loggers.base import Logger, final_scores, register_logger


@register_logger("wandb")
class WandbLogger(Logger):
    def __init__(self, run_dir: Path, run_id: str, settings: Mapping[str, Any]) -> None:
        import wandb

        super().__init__(run_dir, run_id, settings)
        self._phases: set[str] = set()
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT") or re.sub(r"[/\\#?%:]", "-", settings["exp_name"]),
            name=settings["run_name"],
            id=run_id,
            resume="allow",
            dir=os.environ.get("WANDB_DIR") or run_dir,
            config=dict(settings),
            reinit="create_new",  # leaves alone a run that the calling program has open
            # By default it would wait for ever at the end, if the network is gone.
            settings=wandb.Settings(console="off", quiet=True, finish_timeout=300, finish_timeout_raises=True),
        )

    def log(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        if phase not in self._phases:  # W&B's own step may only rise, so each phase has an axis of its own
            self._run.define_metric(f"{phase}/*", step_metric=f"{phase}/step")
            self._phases.add(phase)
        self._run.log({f"{phase}/{name}": value for name, value in {**values, "step": step}.items()})

    def close(self, results: Mapping[str, Any] | None) -> None:
        if results:
            self._run.summary.update(final_scores(results))
        self._run.finish(exit_code=0 if results else 1)
