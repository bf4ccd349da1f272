"""Exports a run as a Hugging Face folder, which is kept only if it gives the run's own outputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from nlpmt import storage
from nlpmt.console import log
from nlpmt.errors import UserError
from nlpmt.inference.arguments import EXPORT_FORMAT, EXPORT_RECORD, check_export_folder
from nlpmt.inference.conversion import encoder_form, largest_gap, stock_model
from nlpmt.inference.stored import StoredRun
from nlpmt.model.backbone import quiet_transformers
from nlpmt.runs.stock_models import tokenizer_for, unusual_settings
from nlpmt.tasks import Task
from nlpmt.tasks.hf_export import ExportForm, NotExportable
from nlpmt.version import __version__


def export(
    run_dir: str | Path, name: str | None, to: Path, encoder_only: bool = False, overrides: Sequence[str] = ()
) -> dict[str, Any]:
    """Write the folder, and return its record. Only a task that was not asked for by name may lose its head."""
    run = StoredRun(run_dir, [*overrides, "precision = fp32"])
    run.refuse_writing_to(to, "--to")
    to = to.resolve()
    check_export_folder(to)
    if name is None and len(run.names) > 1:
        task = _any_task(run)
        if not encoder_only:
            log.warning("Exporting the encoder alone. For a head, name its task: %s.", ", ".join(run.names))
        encoder_only = True
    else:
        task = run.tasks(name)[0] if encoder_only else run.task(name)
    if not encoder_only:
        try:
            return _with_head(run, task, to)
        except NotExportable as reason:
            problem = f"No stock transformers model predicts as {task.name} does: {reason}."
            if name is not None:
                raise UserError(
                    f"{problem} Nothing was written. Predict with nlpmt, or add --encoder-only to leave the head out."
                ) from None
            log.warning("%s Exporting the encoder alone.", problem)
    try:
        return _write(run, task, None, encoder_form(run.backbone, run.tokenizer(task)), to)
    except NotExportable as reason:
        raise UserError(f"The encoder cannot be exported: {reason}. Nothing was written. Predict with nlpmt.") from None


def _any_task(run: StoredRun) -> Task:
    tasks = [run.task(name) for name in run.names]
    if len({run.checkpoint(task).folder for task in tasks}) > 1:
        raise UserError(f"{run.folder} has different encoders. Name one with --task: {', '.join(run.names)}.")
    return tasks[0]


def _with_head(run: StoredRun, task: Task, to: Path) -> dict[str, Any]:
    if (mode := run.config.encoder.transformers_output_mode) not in ("none", "top"):
        raise NotExportable(f"a stock head reads the top layer, and the run has transformers_output_mode = {mode}")
    head = run.model(task).branch(task.head_name).head
    form = task.export_form(head, run.tokenizer(task))
    if not task.exportable:
        raise NotExportable("the task encodes or predicts in a way of its own, which a folder of weights cannot hold")
    try:
        return _write(run, task, head, form, to)
    except NotExportable as reason:
        causes = unusual_settings(run.task(task.head_name).options.head, run.config.encoder)
        raise NotExportable(f"{reason} (it was trained with {causes})" if causes else str(reason)) from None


def _write(run: StoredRun, task: Task, head: nn.Module | None, form: ExportForm, to: Path) -> dict[str, Any]:
    from transformers.pipelines import get_supported_tasks

    encoder = run.model(task).encoder
    tokenizer = tokenizer_for(form, run.backbone.tokenizer)
    with storage.writing_to(f"--to {to}", "Name another folder."), quiet_transformers(), storage.atomic(to) as scratch:
        scratch.mkdir()
        stock_model(run.backbone, encoder, head, form).save_pretrained(scratch)
        if form._save_head:
            form._save_head(scratch, tokenizer)
        tokenizer.save_pretrained(scratch)
        own_code = ["It holds the model's own code, so pass trust_remote_code=True."] * any(scratch.glob("*.py"))
        record = {
            "format": EXPORT_FORMAT,
            "nlpmt": __version__,
            "task": task.name if head else None,
            "auto_class": form.auto_class,
            "pipeline": form.pipeline if form.pipeline in get_supported_tasks() else None,
            "largest_gap": largest_gap(run, task, form, scratch),
            "notes": [*form.notes, *own_code],
            "files": sorted([EXPORT_RECORD, *(path.name for path in scratch.iterdir())]),
        }
        storage.write_json(scratch / EXPORT_RECORD, record)
        check_export_folder(to)
        storage.remove(to)
    return record
