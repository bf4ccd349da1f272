"""The training loop."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol

import torch

from nlpmt import console, interrupts
from nlpmt.console import log
from nlpmt.data.plan import Part, Update
from nlpmt.errors import ConfigError, Interrupted, is_out_of_memory
from nlpmt.hashing import stable_key
from nlpmt.model import MultiTaskModel
from nlpmt.model.randomness import rng_state, seed_generators
from nlpmt.parallel import Strategy
from nlpmt.training.backprop import PartInputs
from nlpmt.training.balancers.balancing import Balancing
from nlpmt.training.checkpoints import OPTIMIZER, Checkpoint, CheckpointStore
from nlpmt.training.curves import Curves
from nlpmt.training.evaluation import Score, evaluate_together, forward_spec, in_batches, stop_if_asked
from nlpmt.training.memory import for_evaluation, for_training, memory_advice
from nlpmt.training.metrics_log import MetricsLog
from nlpmt.training.optimizers import optimizer_tensors, restore_optimizer
from nlpmt.training.phase import Phase
from nlpmt.training.progress import Progress, main_scores, scale_warnings
from nlpmt.training.tallies import Tallies
from nlpmt.training.update import Updater


class Stateful(Protocol):
    """An object whose state dict is saved in each checkpoint, as JSON under the object's name."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> None: ...


class Trainer:
    """Trains one phase to its end. `metadata` describes the weights, and is stored in each checkpoint."""

    def __init__(
        self,
        phase: Phase,
        model: MultiTaskModel,
        strategy: Strategy,
        store: CheckpointStore,
        metrics_log: MetricsLog,
        metadata: Mapping[str, Any],
        checkpoint_minutes: float | None,
    ) -> None:
        self.phase, self.model, self.strategy = phase, model, strategy
        self.store, self.metrics_log, self.metadata = store, metrics_log, metadata
        strategy.prepare(model)
        self.updater = Updater(model, strategy, phase.options, self._balancing())
        self.progress = Progress()
        self.tallies = Tallies({name: data.task for name, data in phase.tasks.items()}, scores=strategy.is_main)
        self.curves = Curves(phase.name, metrics_log.loggers)
        self._stateful: dict[str, Stateful] = {"progress": self.progress, "scaler": self.updater.scaler}
        self._stateful |= {"tallies": self.tallies, "curves": self.curves}
        if self.updater.balancing:
            self._stateful["balancer"] = self.updater.balancing
        self._saved_step, self._saved_at = 0, time.monotonic()
        self._save_every = 60 * (checkpoint_minutes or math.inf)
        self._memory_advice = {
            name: for_training(strategy.setup, own.tasks[0], model.encoder.options)
            for name, own in phase.groups.items()
        }
        self._warned_of: set[str] = set()
        self._out_of_scale: set[str] = set()

    def _balancing(self) -> Balancing | None:
        if not (chosen := (phase := self.phase).balancer):
            return None
        balancer = chosen.cls(list(phase.tasks), phase.plan.steps_per_epoch, phase.last_step, **chosen.options)
        key = stable_key(phase.plan.seed, phase.name, "balancer")
        return Balancing(chosen.name, balancer, key, self.model, self.strategy)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Continue from a checkpoint whose weights the model already has."""
        restore_optimizer(self.updater.optimizer, checkpoint.tensors(OPTIMIZER))
        for name, part in self._stateful.items():
            if state := checkpoint.state.get(name):  # a part that was not in use has none
                part.load_state_dict(state)
        self._saved_step = self.progress.step
        log.info("Resuming %s at step %d.", self.phase.name, self.progress.step)

    def train(self) -> Progress:
        phase, progress = self.phase, self.progress
        self.strategy.on_main(lambda: self.metrics_log.rewind(progress))
        for remark in phase.remarks():
            log.warning("%s", remark)
        updates = phase.plan.updates(progress.step)
        self.model.train()  # a head may have been built with parts in evaluation mode
        with interrupts.deferred(), console.progress(phase.name, phase.last_step, progress.step) as advance:
            try:
                while not progress.stopped_by:
                    self._stop_or_save()
                    if phase.validates_at(progress.step) and not progress.validated:
                        with self._saving_if_memory_runs_out():
                            self._validate()
                        self._save()
                    else:
                        started, update = time.perf_counter(), next(updates)
                        loss = self._step(update)
                        examples, seconds = sum(len(part.positions) for part in update), time.perf_counter() - started
                        progress.train_seconds += seconds
                        self.curves.send(self.updater.take_norm())
                        self.curves.end_step(progress.step, self._last_lr(), examples, seconds)
                        advance(1, examples, loss)
            except Interrupted as stop:
                if stop.in_order and progress.step > self._saved_step:
                    self._save()
                    log.info("Saved a checkpoint at step %d.", progress.step)
                raise
            self.metrics_log.finished(progress)
            stop_if_asked(self.strategy)
        return progress

    def _stop_or_save(self) -> None:
        """Between two steps, or two passes of a validation: stop on a signal, and save if any process finds it time."""
        due = time.monotonic() - self._saved_at >= self._save_every
        if stop_if_asked(self.strategy, due) and self.progress.step > self._saved_step:
            self._save()
            log.debug("Saved a checkpoint at step %d.", self.progress.step)

    @contextmanager
    def _saving_if_memory_runs_out(self) -> Iterator[None]:
        """Smaller batches can resume it. Other errors need an edit, and a saved run refuses changed settings."""
        try:
            yield
        except Exception as error:
            if is_out_of_memory(error) and self.strategy.is_main and self.progress.step > self._saved_step:
                self._write_checkpoint()
            raise

    def _step(self, update: Update) -> str:
        """Make one update. Returns its first task's mean training loss since the last validation, in words."""
        progress, tasks = self.progress, [part.task for part in update]
        key = stable_key(self.phase.plan.seed, self.phase.name, progress.step)
        # Dropout is keyed by an example's position in its task, so under one key two tasks would share masks.
        parts = [self._inputs(part, stable_key(key, part.task) if update[1:] else key) for part in update]
        if not self.model.training:
            self.model.train()
        # Reseed the global RNG at each step, so that a checkpoint needs no RNG state.
        seed_generators(stable_key(key, self.strategy.setup.rank), self.strategy.device)
        before = rng_state(self.strategy.device)
        name = f"{' + '.join(tasks)}, step {progress.step + 1} of {self.phase.name}"
        tokens = [len(part.batches[0]["input_ids"].values) for part in parts]
        advice = self._memory_advice[tasks[tokens.index(max(tokens))]]
        with memory_advice(self.strategy.setup, f"in training ({name})", advice):
            terms = self.updater(parts, self._lr_factor(progress.step), name, progress.step)
        self._check_global_rng(" or ".join(tasks), unkeyed=rng_state(self.strategy.device) != before)

        learnt = [term for term in terms if term.batches]  # an update may hold no label of one of several heads
        for term in learnt:
            self.tallies.add(term.name, term.batches, term.results)
            self.curves.add_loss(term.name, term.results)
            progress.task_steps[term.name] = progress.task_steps.get(term.name, 0) + 1
        if self.updater.balancing and (balance := self.updater.balancing.take_balance()):
            self.curves.add_balance(balance)
        progress.examples += sum(len(part.positions) for part in update)
        progress.step += 1
        if self.strategy.device.type == "cuda" and self.phase.validates_at(progress.step):
            torch.cuda.synchronize()  # so that train_seconds includes the queued kernels
        return f"{learnt[0].name} loss {self.tallies.mean_loss(learnt[0].name):.3f}"

    def _inputs(self, part: Part, key: int) -> PartInputs:
        group = self.phase.groups[part.task]
        at_once = len(part.positions) if self.strategy.setup.shards else group.options.batch_size
        batches = [group.training_rows.batch(rows) for rows in in_batches(part.positions, at_once)]
        train_encoder = self.progress.step >= self.phase.options.head_warmup_steps
        spec = replace(forward_spec(group.tasks), key=key, train_encoder=train_encoder)
        return PartInputs(batches, spec, self.phase.term_scales(part.task))

    def _lr_factor(self, updates_made: int) -> float:
        return self.phase.schedule(updates_made) * self.progress.rate_factor

    def _last_lr(self) -> float:
        return self.phase.options.lr * self._lr_factor(max(0, self.progress.step - 1))

    def _check_last_step(self) -> None:
        self.updater.check()
        self.curves.send(self.updater.take_norm())

    def _check_global_rng(self, task: str, unkeyed: bool) -> None:
        problem = f"The head of {task} draws from torch's own random generator"
        advice = "Use nn.Dropout modules, which are keyed by example"
        encoder = self.model.encoder
        if self.strategy.setup.shards and self.strategy.largest(int(unkeyed)):
            raise ConfigError(f"{problem}, so shards cannot give the same bits. {advice}, or set shards = none.")
        if unkeyed and encoder.options.split_invariant and not encoder.uses_global_rng and task not in self._warned_of:
            log.warning("%s, so its run depends on the number of devices and on accumulation. %s.", problem, advice)
            self._warned_of.add(task)

    def _validate(self) -> None:
        self._check_last_step()
        limit, setup = self.phase.options.val_data_limit, self.strategy.setup
        train = self.strategy.on_main(self.tallies.close)
        val: dict[str, Score] = {}
        for name, group in self.phase.groups.items():
            tasks, positions = group.tasks, group["val"].limited(limit, spread=group.tasks[0].val_is_ordered)
            with memory_advice(setup, f"in a validation of {name}", for_evaluation(setup, tasks[0])):
                val |= evaluate_together(
                    self.model, self.strategy, tasks, group["val"], positions, before_pass=self._stop_or_save
                )
        lr, balance = self._last_lr(), self.curves.take_balance()
        self.progress.record(self.phase, val)  # the same in every process, since the scores are the main one's
        self.strategy.on_main(lambda: self.metrics_log.validation(self.progress, lr, train, val, balance))
        self.tallies.clear()
        for name, warning in scale_warnings(main_scores(self.phase, val), self.phase.options.dec_val_scale).items():
            if self.progress.step and name not in self._out_of_scale:
                log.warning("%s", warning)
                self._out_of_scale.add(name)

    def _save(self) -> None:
        self._check_last_step()
        self.strategy.on_main(self._write_checkpoint)
        self._saved_step, self._saved_at = self.progress.step, time.monotonic()

    def _write_checkpoint(self) -> None:
        state = {**self.metadata, **{name: part.state_dict() for name, part in self._stateful.items()}}
        state["keep"] = self.phase.options.keep_all_checkpoints and self.progress.validated
        self.store.save(state, self.model.weights(), optimizer_tensors(self.updater.optimizer))
        # The older of two is a fallback if the newer is damaged. Where all validations are kept, they serve as that.
        self.store.prune(keep_last=1 if state["keep"] else 2)
