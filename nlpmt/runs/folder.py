"""Locks and writes a run folder, and refuses to resume in one that holds a different run."""

import json
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nlpmt import storage
from nlpmt.config import Config, chosen_settings, defining_settings, dump_config
from nlpmt.console import log
from nlpmt.errors import UserError
from nlpmt.model import Backbone
from nlpmt.run_files import CHECKPOINTS, DATA_RULES, ENCODER, FORMAT, LOCK, PARAMS, RECORD, RESULTS, target_phase_name
from nlpmt.runs import continuation
from nlpmt.runs.arithmetic import differences
from nlpmt.runs.reader import RunReader, UnreadableFile, arithmetic_in
from nlpmt.training.checkpoints import CheckpointStore, DamagedCheckpoint

_DIFFERENCES_SHOWN = 12
_TRAINING_KEYS = ("do_pretrain", "do_target_task_training", "load_pretrain_checkpoint", "load_target_train_checkpoint")
NO_TRAINING = "no training"  # the `stopped_by` of a head that is scored as it stands


def phase_stores(run_dir: Path) -> dict[str, CheckpointStore]:
    """The phases of a run that have checkpoints."""
    return {name: CheckpointStore(run_dir / CHECKPOINTS / name) for name in RunReader(run_dir).phases()}


def is_untrained(run_dir: Path, head: str) -> bool:
    """Whether the run holds this head as it came."""
    store = CheckpointStore(run_dir / CHECKPOINTS / target_phase_name(head))
    with suppress(DamagedCheckpoint):  # left to whoever needs it
        return store.steps() == [0] and store.at(0).state["progress"]["stopped_by"] == NO_TRAINING
    return False


def shown(setting: object) -> str:
    """A value of run.json, as text for a message."""
    return "none" if setting is None else json.dumps(setting, ensure_ascii=False)


def _has_moved(before: str, now: str) -> bool:
    return Path(before).is_absolute() and not Path(before).exists() and Path(now).is_dir()


class RunFolder(RunReader):
    """Only the main process calls the methods that write."""

    def __init__(self, config: Config) -> None:
        super().__init__(config.run_dir)
        self.refuse_newer()  # before even the lock or the log is written
        self.config = config
        self.results_path = self.path / RESULTS
        self._lock = FileLock(self.path / LOCK)
        self.record: dict[str, Any] = {"format": FORMAT, "settings": {}, "inputs": {}, DATA_RULES: 2}

    def store(self, phase: str) -> CheckpointStore:
        return CheckpointStore(self.path / CHECKPOINTS / phase)

    def claim(self) -> Config:
        """Lock the folder, and return what `compare` does."""
        try:
            with storage.writing_to(self.path, "Set another project_dir."):
                self.path.mkdir(parents=True, exist_ok=True)
                self._lock.acquire(timeout=2)  # the workers of a killed run take a moment to exit
        except Timeout:
            problem = f"Another process is running in {self.path}."
            raise UserError(f"{problem} Wait for it, or set another run_name.") from None
        return self.compare()

    def compare(self) -> Config:
        """Refuse the folder if it holds another run. Returns the config, with a drawn seed in place of -1."""
        if self.holds_a_run():
            try:
                self.record = self.read(RECORD)
            except UnreadableFile as error:
                problem = f"{self.path / RECORD} is missing or damaged, so what the folder holds is unknown."
                raise UserError(f"{problem} Set another run_name.") from error
        config = replace(self.config, first_data_rules=DATA_RULES not in self.record)
        if config.random_seed < 0:
            seed = self.record["settings"].get("random_seed", secrets.randbelow(10000) + 1)
            config = replace(config, random_seed=seed)
        settings = defining_settings(config)
        if before := self.record["settings"]:
            if _has_moved(before["input_module"], settings["input_module"]):
                before["input_module"] = settings["input_module"]  # `compare_inputs` checks its weights and tokens
            self._refuse_changes("settings", before, settings, sorted(before.keys() | chosen_settings(config).keys()))
        self.record["settings"] = settings
        return config

    def close(self) -> None:
        self._lock.release()

    def compare_inputs(self, inputs: Mapping[str, Any]) -> None:
        """Check the hashes of data, weights and plugins against those that the run began with."""
        before = self.record["inputs"]
        self._refuse_changes("data, weights or code", before, inputs, [key for key in inputs if key in before])

    def begin(
        self, inputs: Mapping[str, Any], arithmetic: Mapping[str, Any], trains: bool, scores_own_choice: bool
    ) -> None:
        """Write run.json and params.conf. Scoring a finished run again keeps the training keys in params.conf."""
        before, precision = self.record["inputs"], self.config.devices.precision
        if (first := self.record.get("precision", precision)) != precision:
            log.warning("This run began in %s and goes on in %s, which rounds differently.", first, precision)
        if (last := arithmetic_in(self.record) or arithmetic) != arithmetic:
            self.record.setdefault("earlier_arithmetic", []).append(last)
        if changes := differences({**last, "precision": precision}, arithmetic):
            log.warning("This run goes on under other arithmetic (%s), so its bits may differ from now on.", changes)
        config = self.config
        if trains:
            self.record["trained_with"] = {key: getattr(config, key) for key in _TRAINING_KEYS}
        elif scores_own_choice and "trained_with" in self.record:
            config = replace(config, **self.record["trained_with"], load_eval_checkpoint=None)
        self.update(inputs={**before, **inputs}, precision=precision, arithmetic=arithmetic)
        storage.write_text(self.path / PARAMS, dump_config(config))

    def store_encoder(self, backbone: Backbone) -> None:
        """Save the encoder's config and tokenizer, so that the run can predict without the hub."""
        if not self.holds_a_run():  # a failed attempt may have left another model's
            storage.remove(self.path / ENCODER)
        if not (self.path / ENCODER).exists():
            with storage.atomic(self.path / ENCODER) as scratch:
                backbone.save_description(scratch)
                if backbone.options.lora:  # its checkpoints hold only the adapters
                    backbone.save_weights(scratch)

    def holds_a_run(self) -> bool:
        """The name of a run that failed before its first checkpoint is free for another run."""
        return bool(self.phases()) or self.results_path.exists()

    def update(self, **entries: Any) -> None:
        self.record |= entries
        storage.write_json(self.path / RECORD, self.record)

    def withdraw_results(self) -> None:
        """Delete results.json and the files that it lists, since training is about to change the model."""
        files = (self.stored_results() or {}).get("files", ())
        self.results_path.unlink(missing_ok=True)
        self.remove_files(files)

    def remove_files(self, names: Iterable[str]) -> None:
        for name in names:
            if (self.path / name).resolve().is_relative_to(self.path.resolve()):
                (self.path / name).unlink(missing_ok=True)

    def _refuse_changes(self, what: str, before: Mapping[str, Any], now: Mapping[str, Any], keys: list[str]) -> None:
        changed = [key for key in keys if before.get(key) != now.get(key)]
        changes = [f"  {key}: was {shown(before.get(key))}, now {shown(now.get(key))}" for key in changed]
        if more := changes[_DIFFERENCES_SHOWN:]:
            changes[_DIFFERENCES_SHOWN:] = [f"  and {len(more)} more"]
        if changes:
            remedy = continuation.advice(self.config, phase_stores(self.path), changed)
            raise UserError("\n".join([f"{self.path} holds a run with other {what}:", *changes, remedy]))
