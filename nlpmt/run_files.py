"""The names of the files in a run folder, and their format number."""

from collections.abc import Sequence
from pathlib import Path

FORMAT = 1
"""Of run.json, results.json and each manifest. A new number needs its stored runs in tests/compatibility."""

RECORD, RESULTS, PARAMS = "run.json", "results.json", "params.conf"
METRICS, LOG, LOCK = "metrics.jsonl", "log.log", ".lock"
CURVES, RUN_ID = "curves.jsonl", "run_id.txt"
CHECKPOINTS, ENCODER, PREDICTIONS, TENSORBOARD = "checkpoints", "encoder", "predictions", "tensorboard"
MANIFEST, STATE, MODEL, OPTIMIZER = "manifest.json", "state.json", "model.safetensors", "optimizer.safetensors"
PRETRAIN, TARGET_PREFIX = "pretrain", "target-"
DATA_RULES = "data_rules"  # the entry of run.json that says by which rules its data was split and its tags were read
HASH_SHOWN = 12  # digits of `weights_sha256`, wherever it is printed


def run_folder_of(path: Path) -> Path | None:
    """The run folder that a phase or a checkpoint lies in, or the run folder itself."""
    return next((above for above in (path, *path.parents[:3]) if (above / RECORD).exists()), None)


def target_phase_name(task: str) -> str:
    return f"{TARGET_PREFIX}{task}"


def phase_for(head: str | None, phases: Sequence[str]) -> str | None:
    """The phase that a run folder stands for: the head's own target training, or pretraining, or the only one."""
    choices = (head and target_phase_name(head), PRETRAIN, *(phases if len(phases) == 1 else ()))
    return next((phase for phase in choices if phase in phases), None)


def predictions_file(task: str, split: str) -> str:
    return f"{PREDICTIONS}/{task}_{split}.jsonl"
