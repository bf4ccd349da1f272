"""Checks a cell as its run will, before any starts. Cells that read the same data read it once."""

import logging
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from time import monotonic

from nlpmt.config import Config, EncoderOptions, HeadOptions, LoraOptions, TaskOptions, TrainOptions
from nlpmt.console import log
from nlpmt.errors import ConfigError
from nlpmt.model import Backbone
from nlpmt.process_state import attribute
from nlpmt.runs.run_plan import RunPlan
from nlpmt.sweep.cells import Cell, Cells, after_pretraining, with_run_dir
from nlpmt.sweep.spec import errors_name_cell

JOBS_DIR = ".sweep"
PROGRESS_SECONDS = 5.0
_PLANS_KEPT = 16  # for a search's next round; each holds a tokenizer and open files
_ONLY_FOR_LAYERS = ("dropout", "classifier_hid_dim", "classifier_dropout", "d_proj")


@dataclass(frozen=True)
class Expected:
    """What a finished run's results must hold, given its config and the present data."""

    phases: dict[str, str]  # each with its length, in words
    scored: frozenset[str]
    files: frozenset[str]
    data: dict[tuple[str, str], str]
    code: dict[str, str]
    commit: str | None


class _SharedPlan(RunPlan):
    """The plan of the first of the cells that read the same data."""

    def __init__(self, config: Config, backbone_of: Callable[[EncoderOptions], Backbone]) -> None:
        super().__init__(config, backbone_of)
        for warning in self.data_warnings():
            log.warning("%s", warning)
        for level, remark in self.starts.remarks():
            log.log(level, "%s", remark)
        splits = {(task, split): own for task, data in self.data.items() for split, own in data.splits.items()}
        digests = {key: dataset.summary.digest for key, dataset in splits.items()}
        files = frozenset(self.prediction_files())
        self._expected = Expected({}, frozenset(self.evaluated), files, digests, self.code(), self.backbone.commit)

    def expect(self, config: Config) -> Expected:
        """Plan and check the phases of another of those cells."""
        data = {name: copy(own) for name, own in self.data.items()}
        for name, own in data.items():
            own.task = copy(own.task)
            own.task.options = config.task_options[name]
        self._plan_phases(config, data)
        return replace(self._expected, phases={phase.name: phase.length for phase in self.phases})


class Checks:
    """`expected` has an entry for each cell that has passed."""

    def __init__(self, cells: Cells, sweep_dir: Path, check_devices: Callable[[Config], None]) -> None:
        self.expected: dict[Cell, Expected] = {}
        self._cells, self._sweep_dir, self._check_devices = cells, sweep_dir, check_devices
        self._plans: dict[str, _SharedPlan] = {}
        self._backbone_of = lru_cache(_PLANS_KEPT)(Backbone)  # each loads a tokenizer, and asks the hub
        self._logged: set[str] = set()

    def check(self, cells: Iterable[Cell]) -> None:
        """Check these cells and their intermediate runs, one group of those that read the same data after another."""
        groups: dict[str, list[tuple[Cell, Config]]] = {}
        parts = (part for whole in cells for part in (whole, whole.intermediate) if part)
        for cell in (part for part in parts if part not in self.expected):
            if cell.sweep_dir != self._sweep_dir:
                problem = f"Cells would lie in both {self._sweep_dir} and {cell.sweep_dir}."
                raise ConfigError(f"{problem} Keep exp_name fixed.")
            config = after_pretraining(cell.config) if cell.intermediate else cell.config
            groups.setdefault(repr(_data_settings(config)), []).append((cell, config))
        queue = [(data, *member) for data, members in groups.items() for member in members]
        reported = monotonic()
        with attribute(log, "filters", [*log.filters, self._is_new]):
            for done, (data, cell, config) in enumerate(queue):
                if monotonic() - reported > PROGRESS_SECONDS and (percent := 100 * done // len(queue)):
                    log.info("Checked %d%% of the cells.", percent)
                    reported = monotonic()
                with errors_name_cell(cell.point):
                    self._cells.use_plugins(config.plugins)
                    self.expected[cell] = self._plan(data, config).expect(config)
                    self._check_devices(config)

    def _plan(self, data: str, config: Config) -> _SharedPlan:
        if data not in self._plans:
            if len(self._plans) == _PLANS_KEPT:
                del self._plans[next(iter(self._plans))]
            self._plans[data] = _SharedPlan(with_run_dir(config, self._sweep_dir, JOBS_DIR), self._backbone_of)
        return self._plans[data]

    def _is_new(self, record: logging.LogRecord) -> bool:
        """A log filter, since the checks of most cells say the same."""
        new = record.getMessage() not in self._logged
        self._logged.add(record.getMessage())
        return new


def _data_settings(config: Config) -> Config:
    """The config without the keys that only a phase or the model's layers read. Any other gives its own plan."""

    def of_task(options: TaskOptions) -> TaskOptions:
        head = replace(options.head, **{key: getattr(HeadOptions, key) for key in _ONLY_FOR_LAYERS})
        options = replace(options, batch_size=1, pretrain_data_fraction=1, target_train_data_fraction=1)
        return replace(options, head=head, loss_weight=1, target_training=TrainOptions())

    loaded = config.load_pretrain_checkpoint or config.load_target_train_checkpoint or config.load_eval_checkpoint
    if (lora := config.encoder.lora) and not loaded:  # a checkpoint's adapters must have the same size
        lora = LoraOptions(targets=lora.targets)
    return replace(
        with_run_dir(config, Path(), ""),
        encoder=replace(config.encoder, lora=lora),
        random_seed=0,
        pretraining=TrainOptions(),
        weighting_method="",
        scaling_method="",
        early_stopping_method="",
        tasks_per_step=1,
        balancer=None,
        balancer_options=None,
        task_options={task: of_task(options) for task, options in config.task_options.items()},
        task_defaults=TaskOptions(),
        task_blocks={},
        notes=(),
    )
