"""Logs each validation: a table in the log, a line in metrics.jsonl, and points for the loggers."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nlpmt import storage
from nlpmt.console import log, table
from nlpmt.run_files import METRICS
from nlpmt.training.evaluation import Score
from nlpmt.training.loggers import Loggers
from nlpmt.training.phase import Phase
from nlpmt.training.progress import Progress, averages


class MetricsLog:
    def __init__(self, run_dir: Path, phase: Phase, loggers: Loggers) -> None:
        self.phase, self.loggers = phase, loggers
        self.path = run_dir / METRICS

    def rewind(self, progress: Progress) -> None:
        """Drop the lines that came after the checkpoint, since those validations will run again."""
        done = {entry.step for entry in progress.validations}
        storage.mend_json_lines(self.path, lambda line: line["phase"] != self.phase.name or line["step"] in done)

    def validation(
        self,
        progress: Progress,
        lr: float,
        train: Mapping[str, Score],
        val: Mapping[str, Score],
        balance: Mapping[str, Any],
    ) -> None:
        splits = {"train": train, "val": val}
        line: dict[str, Any] = {
            "phase": self.phase.name,
            "step": progress.step,
            "validation": progress.validation_count,
            "lr": lr,
            **averages(self.phase, val),
            "selected": progress.selected_step == progress.step,
            "tasks": {
                name: {"steps": progress.task_steps.get(name, 0)}
                | {split: {"n": s[name].n, "metrics": s[name].metrics} for split, s in splits.items() if name in s}
                for name in val
            },
        }
        if self.phase.balancer:
            line["balancer"] = balance
        storage.append_line(self.path, json.dumps(line))
        self._log(line, train, val)
        values = {
            f"{split}/{name}/{metric}": value
            for split, scores in splits.items()
            for name, score in scores.items()
            for metric, value in score.metrics.items()
        }
        self.loggers.log(self.phase.name, progress.step, values | {"val/macro_avg": line["macro_avg"]})

    def _log(self, line: Mapping[str, Any], train: Mapping[str, Score], val: Mapping[str, Score]) -> None:
        log.info("***** Step %d / Validation %d *****", line["step"], line["validation"])
        rows: list[tuple[object, ...]] = []
        for name, score in val.items():
            trained = train[name].metrics if name in train else {}
            for number, (metric, value) in enumerate(score.metrics.items()):
                labels = (None, None) if number else (name, line["tasks"][name]["steps"])
                rows.append((*labels, metric, trained.get(metric), value))
                before = f"training: {trained[metric]:.6f} " if metric in trained else ""
                log.debug("%s_%s: %svalidation: %.6f", name, metric, before, value)
        for average in ("micro_avg", "macro_avg"):
            log.debug("%s: validation: %.6f", average, line[average])
        if len(val) > 1:
            rows += [("all", line["step"], "macro_avg", None, line["macro_avg"])]
        best = "best so far" if line["selected"] and self.phase.options.select == "best" else ""
        title = ", ".join(filter(None, (self.phase.name, f"lr {line['lr']:.3g}", best)))
        log.info("%s\n%s", title, table(("task", "steps", "metric", "training", "validation"), rows))
        if weights := line.get("balancer", {}).get("weights"):
            log.info(
                "The balancer's mean weights: %s.", ", ".join(f"{name} {own:.3g}" for name, own in weights.items())
            )

    def finished(self, progress: Progress) -> None:
        shares = ", ".join(f"{name} {steps / progress.step:.1%}" for name, steps in sorted(progress.task_steps.items()))
        log.info(
            "%s stopped at step %d (%s) and selects step %d. Share of steps: %s.",
            *(self.phase.name, progress.step, progress.stopped_by, progress.selected_step, shares or "none"),
        )
        number = sum(0 < entry.step <= (progress.selected_step or 0) for entry in progress.validations)
        for name, metrics in progress.selected_metrics.items():
            values = ", ".join(f"{name}_{metric}: {value:.5f}" for metric, value in metrics.items())
            log.debug("%s_%s (for best val pass %d): %s", name, self.phase.tasks[name].task.main_metric, number, values)
