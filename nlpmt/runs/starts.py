"""Decides where a command's phases get their encoder and their heads, and says what is kept and what is dropped."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from logging import INFO, WARNING
from pathlib import Path
from typing import Any

from nlpmt.config import Config
from nlpmt.errors import ConfigError
from nlpmt.model import Backbone, stock
from nlpmt.model.head import module_key
from nlpmt.run_files import PRETRAIN, target_phase_name
from nlpmt.runs.checkpoint_metadata import check_fit
from nlpmt.runs.folder import is_untrained, phase_stores
from nlpmt.runs.kept_heads import KeptHead
from nlpmt.runs.sources import CheckpointSource
from nlpmt.tasks import Task
from nlpmt.tasks.label_matching import listed
from nlpmt.training.checkpoints import Checkpoint


class Starts:
    """`pretrained` and `targets` are the heads that this command trains, and `untrained` those scored as they stand."""

    def __init__(self, config: Config, tasks: Mapping[str, Task], pretrained: list[str], targets: list[str]) -> None:
        self.config, self.tasks, self.pretrained, self.targets = config, tasks, pretrained, targets
        stores = phase_stores(config.run_dir)
        follows_pretraining = (pretrained or PRETRAIN in stores) and not config.load_target_train_checkpoint
        self._own = config.pretrain_tasks if follows_pretraining else ()  # later phases go on with these heads
        self.untrained = [
            head
            for head in (config.untrained_heads if config.do_full_eval else ())
            if is_untrained(config.run_dir, owner := config.trained_as(head))
            or (head not in self._own and target_phase_name(owner) not in stores)
        ]
        self.heads = sorted({*pretrained, *targets, *self.untrained})
        self._starting = [head for head in self.heads if head in pretrained or head not in self._own]
        self.kept: dict[str, KeptHead] = {}
        self._found: dict[str, KeptHead] = {}  # also those that a task does not keep, or that are not there

    @cached_property
    def first(self) -> CheckpointSource | None:
        """The run that pretraining starts from, if this command starts anything from there."""
        return None if self.parent else self._source("load_pretrain_checkpoint")

    @cached_property
    def parent(self) -> CheckpointSource | None:
        """The run that each target starts from by itself."""
        without_pretraining = not (self.config.load_target_train_checkpoint or self.config.pretrain_tasks)
        return self._source("load_pretrain_checkpoint" if without_pretraining else "load_target_train_checkpoint")

    def _source(self, key: str) -> CheckpointSource | None:
        value = getattr(self.config, key)
        return CheckpointSource.named(key, value) if value and self.heads else None

    def loaded(self, head: str) -> Checkpoint | None:
        """The other run's checkpoint behind a head. One that is kept comes from its own target training, if any."""
        if not (source := self.first or self.parent):
            return None
        sharing = self.config.pretrain_tasks if self.first else self.config.together(self.heads)[self._owner(head)]
        (owner, heads), *others = self.config.together(sharing).items()
        keeps = any(self.tasks[own].options.keep_heads for own in heads)
        return source.checkpoint(owner if keeps and not others else None)

    def _owner(self, head: str) -> str:
        return self.config.trained_as(head)

    def begins_in_part(self, heads: Collection[str]) -> bool:
        """Whether `keep_heads` is on in a phase with these heads, and yet one of them is new."""
        asked = any(self.tasks[head].options.keep_heads for head in heads)
        new = (head for head in heads if head not in self.kept and head in self._starting)
        return asked and any(self.tasks[head]._needs_training for head in new)

    def find_heads(self, backbone: Backbone) -> None:
        for head in self.heads:
            if checkpoint := self.loaded(head):
                check_fit(checkpoint, backbone, [])
            found = self._found[head] = KeptHead(self.tasks[head], backbone, checkpoint)
            if found.exists and found.task.options.keep_heads:
                self.kept[head] = found
            if head in self.untrained and not found.exists and found.task._needs_training:
                raise ConfigError(
                    f"{head} is to be scored as it stands, but {_lack(found)}. Switch on its training, or choose a "
                    "model that was trained for it."
                )

    def checksums(self) -> dict[str, Any]:
        """Of what is loaded, for run.json."""
        found: dict[str, Any] = {}
        if self.pretrained or self.first:
            found["load_pretrain_checkpoint"] = (checkpoint := self.loaded(self.heads[0])) and checkpoint.checksum
        for head in (*self.targets, *self.untrained):
            key = f"load_target_train_checkpoint{f' for {head}' * self.tasks[head].options.keep_heads}"
            found[key] = self.parent and (checkpoint := self.loaded(head)) and checkpoint.checksum
        return found

    def remarks(self) -> Iterator[tuple[int, str]]:
        """Lines for the log, each with its level."""
        for head in self._starting:
            found = self._found[head]
            if head in self.kept:
                kept = f"{head} keeps the head of {found}. {found.match or ''}".strip()
                if found.match and found.match.is_guess:
                    yield WARNING, f"{kept} The head's labels have no names, so check that this is their order."
                else:
                    yield INFO, kept
            elif apart := self._trained_apart(found):
                dropped = f"{head} gets a new head, and that of {apart} is dropped, as it has another encoder."
                yield WARNING, f"{dropped} To go on from that one, load that folder with keep_heads = 1."
            elif not (found.task._needs_training or found.checkpoint):
                continue  # its head is the model's own
            elif found.task.options.keep_heads:
                yield INFO, f"{head} gets a new head, since {_lack(found)}."
            elif self.kept and not found.checkpoint:  # another task keeps the model's one head
                yield INFO, f"{head} gets a new head."
            elif found.exists and (found.checkpoint or stock.fine_tuned_for(found.backbone.config)):
                chosen = "keep_heads" in self.config.task_blocks.get(head, {})
                dropped, key = f"{head} gets a new head, and that of {found} is dropped.", f"{head}." * chosen
                yield INFO if chosen else WARNING, f"{dropped} To go on from that one, set {key}keep_heads = 1."
        if self._starting:
            yield from self._unclaimed([self._found[head] for head in self._starting])

    def left_behind(self, start: Checkpoint, heads: Collection[str]) -> Iterator[str]:
        """Warnings for new heads with the model's own weights, whose likes were trained along with the encoder."""
        stored = start.state["heads"]
        for task in (self.tasks[head] for head in heads if head not in stored and head not in self.kept):
            for other in () if task._needs_training else stored:
                prefix = f"heads.{module_key(other)}.head."
                has_weights = any(name.startswith(prefix) for name in start.state["tensors"])
                if has_weights and stored[other]["settings"]["kind"] == task.kind:
                    borrow = f"set {task.name}.use_classifier = {other}"
                    yield (
                        f"{task.name} gets the encoder that was trained with the head of {other}, but the untrained "
                        f"head of input_module, and the two may not fit. To take that of {other} too, "
                        f"{borrow if other in self.tasks else f'call the task {other} and set keep_heads = 1'}."
                    )

    def _trained_apart(self, absent: KeptHead) -> Path | None:
        """The loaded run's target training of this task, where the run starts from another of its phases."""
        source = self.parent or self.first
        store = (
            source
            and not absent.exists
            and phase_stores(source.path).get(target_phase_name(self._owner(absent.task.name)))
        )
        return store.folder if store else None

    def _unclaimed(self, found: list[KeptHead]) -> Iterator[tuple[int, str]]:
        """The heads that no task of this run could take."""
        if not (checkpoint := found[0].checkpoint):
            if (purpose := stock.fine_tuned_for(found[0].backbone.config)) and not any(own.exists for own in found):
                dropped = f"The {purpose} head of {found[0]} is dropped."
                yield WARNING, f"{dropped} keep_heads can give it only to a task of its kind."
        elif self.pretrained and (left := [name for name in checkpoint.state["heads"] if name not in self.tasks]):
            dropped = f"The heads for {listed(left)} in {checkpoint} are dropped."
            yield WARNING, f"{dropped} To keep them, list those tasks in pretrain_tasks, and set keep_heads = 1."


def _lack(absent: KeptHead) -> str:
    if absent.checkpoint:
        return f"{absent} has heads only for {listed(list(absent.checkpoint.state['heads']))}"
    return f"{absent} has no head for {absent.task.kind} tasks"
