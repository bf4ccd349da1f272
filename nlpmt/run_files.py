"""The names in a run folder, and its format number. It loads no torch, so that every reader can share it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from nlpmt import storage

FORMAT = 1
"""Of the record, the results and each manifest. A new number needs its stored runs in tests/compatibility."""

RECORD, RESULTS, PARAMS = "run.json", "results.json", "params.conf"
JOURNAL, LOG, LOCK = "metrics.jsonl", "log.log", ".lock"
CHECKPOINTS, ENCODER, PREDICTIONS, TENSORBOARD = "checkpoints", "encoder", "predictions", "tensorboard"
MANIFEST, STATE, MODEL, OPTIMIZER = "manifest.json", "state.json", "model.safetensors", "optimizer.safetensors"
PRETRAIN, TARGET_PREFIX = "pretrain", "target-"
HASH_SHOWN = 12  # digits of `weights_sha256`, wherever it is printed


def target_phase_name(task: str) -> str:
    return f"{TARGET_PREFIX}{task}"


def predictions_file(task: str, split: str) -> str:
    return f"{PREDICTIONS}/{task}_{split}.jsonl"


def manifests(run_dir: Path) -> list[Path]:
    return sorted(run_dir.glob(f"{CHECKPOINTS}/*/step-*/{MANIFEST}"))


def read(path: Path) -> dict[str, Any]:
    """A record, results or a manifest. Raises UserError if its format is newer, and ValueError if it is damaged."""
    return storage.read_json(path, FORMAT)


def refuse_newer(run_dir: Path) -> None:
    """Raise UserError if a later release wrote any part of a run. Damage is left to whoever needs the file."""
    for path in (run_dir / RECORD, run_dir / RESULTS, *manifests(run_dir)):
        with suppress(OSError, ValueError, RecursionError):
            read(path)
