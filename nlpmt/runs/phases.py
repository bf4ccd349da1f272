"""Runs pretraining, target training and evaluation, and resumes each from its checkpoints."""

import gc
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any
from weakref import WeakSet

from nlpmt import storage
from nlpmt.config import Config, dump_config
from nlpmt.console import log
from nlpmt.data.dataset import Dataset
from nlpmt.errors import ConfigError, UserError
from nlpmt.hashing import digest
from nlpmt.model import Encoder, MultiTaskModel
from nlpmt.parallel import Strategy
from nlpmt.run_files import CHECKPOINTS, PRETRAIN, target_phase_name
from nlpmt.runs.arithmetic import arithmetic
from nlpmt.runs.checkpoint_metadata import check_fit, describe
from nlpmt.runs.data_report import what_was_read
from nlpmt.runs.folder import NO_TRAINING, RunFolder, is_untrained, phase_stores
from nlpmt.runs.hints import speed_hints
from nlpmt.runs.repeatability import check_repeatable
from nlpmt.runs.results import Handler, Results, final_table
from nlpmt.runs.run_plan import RunPlan
from nlpmt.tasks.groups import joined
from nlpmt.training.checkpoints import Checkpoint, CheckpointStore
from nlpmt.training.evaluation import Score, evaluate_together
from nlpmt.training.loggers import Loggers
from nlpmt.training.memory import for_evaluation, memory_advice
from nlpmt.training.metrics_log import MetricsLog
from nlpmt.training.phase import Phase
from nlpmt.training.progress import Progress
from nlpmt.training.trainer import Trainer
from nlpmt.training.whole_split import EmbeddedCorpora


class Experiment:
    """Every process runs this. What reads or changes the run folder goes through `strategy.on_main`."""

    def __init__(self, config: Config, strategy: Strategy, folder: RunFolder) -> None:
        self.config, self.strategy, self.folder = config, strategy, folder
        log.info("Run folder: %s", config.run_dir)
        log.info("Devices: %s. Seed: %d.", strategy.setup, config.random_seed)
        for note in config.notes:
            log.warning("%s", note)
        if config.devices.ddp_port and config.devices.strategy == "auto" and strategy.setup.replicas == 1:
            log.warning("ddp_port has no effect: strategy = auto chose a single device.")
        if config.devices.precision != "fp32" and not config.devices.shards:
            log.info(
                "In %s, other devices or accumulation give visibly other results. With shards = N, such as 4, the "
                "run has the same bits on 1 to N replicas.",
                config.devices.precision,
            )
        self.run_plan = RunPlan(config)
        if strategy.is_main:
            for data in (data for data in self.run_plan.data.values() if data.splits):
                log.info("%s", what_was_read(data))
            for warning in self.run_plan.data_warnings():
                log.warning("%s", warning)
        for level, remark in self.run_plan.starts.remarks():
            log.log(level, "%s", remark)
        for hint in speed_hints(config.devices, strategy.setup, self.run_plan.phases):
            log.info("%s", hint)
        self._unused_encoder: Encoder | None = None
        self._live_encoders: WeakSet[Encoder] = WeakSet()

    def run(self) -> dict[str, Any]:
        plan, on_main = self.run_plan, self.strategy.on_main
        self._unused_encoder = plan.load_encoder()
        self._log_encoder(self._unused_encoder)
        results = Results(plan, self.strategy.setup, arithmetic(self.strategy.setup, self._unused_encoder))
        inputs = self._inputs(self._unused_encoder.checksum)
        stamp = digest(dump_config(self.config), str(self.strategy.setup), [data.keys for data in plan.data.values()])
        final = on_main(lambda: self._begin(inputs, results.arithmetic, stamp))
        if final is None:
            for head, kept in plan.starts.kept.items():
                if not kept.checkpoint:
                    kept.convert(self._unused_encoder, plan.data[head])
            if self.config.devices.shards:
                self._check_same_bits(self._unused_encoder, results.arithmetic)
            with Loggers(self.config, self.strategy.is_main, self.folder.holds_a_run()) as loggers:
                for phase in plan.phases:
                    self._train(phase, loggers)
                for owner, heads in self.config.together(plan.starts.untrained).items():
                    self._store_untrained(owner, heads)
                for (_, checkpoint), heads in on_main(self._heads_by_model).items():
                    self._score(heads, checkpoint, results)
                final = loggers.results = on_main(lambda: results.write(self.folder, stamp))
        on_main(self._prune_checkpoints)
        log.info("Results, in %s\n%s", self.folder.results_path, final_table(final))
        log.info("Done!")
        return final

    def _log_encoder(self, encoder: Encoder) -> None:
        name, weights = self.run_plan.backbone.name, sum(weight.numel() for weight in encoder.parameters())
        log.info("Encoder: %s, %.1fM parameters, %s.", name, weights / 1e6, "packed" if encoder.packed else "padded")
        if encoder.options.lora and self.run_plan.backbone.frozen:
            log.warning("No adapter is trained in the encoder: transfer_paradigm = frozen holds those fixed too.")
        elif encoder.options.lora:
            adapters = sum(weight.numel() for name, weight in encoder.named_parameters() if encoder.stores(name))
            log.info("LoRA: %s of them are adapters, and the rest stay as they are.", f"{adapters:,}")
        for note in encoder.notes:
            log.warning("%s", note)
        if encoder.uses_global_rng and self.config.encoder.split_invariant and not self.config.devices.shards:
            log.warning(
                "%s (%s) draws random numbers that cannot be keyed by example, so its run depends on the number of "
                "devices and on accumulation.",
                *(name, type(encoder.model).__name__),
            )

    def _check_same_bits(self, encoder: Encoder, own: Mapping[str, Any]) -> None:
        self.strategy.on_main(lambda: check_repeatable(self.run_plan, encoder, self.strategy.device))
        if self.strategy.largest(int(self.strategy.on_main(lambda: own) != own)) or " + " in own["device"]:
            log.warning(
                "The replicas differ in their hardware or libraries, so the bits of this run depend on which of them "
                "computes which shard."
            )

    def _inputs(self, encoder_checksum: str) -> dict[str, Any]:
        """Hashes of all that the run reads from outside its folder."""
        plan = self.run_plan
        inputs: dict[str, Any] = {"the weights of input_module": encoder_checksum}
        for name, data in plan.data.items():
            for split, dataset in data.splits.items():
                inputs[f"{name} {split} examples"] = f"{len(dataset)} with hash {dataset.summary.digest[:16]}"
                inputs[f"{name} {split} tokens and label ids"] = dataset.summary.encoding_digest[:16]
        inputs |= plan.code() | plan.starts.checksums()
        for head in plan.heads_of(plan.evaluated):
            foreign = not plan.scored.path.is_relative_to(plan.own.path)
            inputs[f"load_eval_checkpoint for {head}"] = plan.scored_checkpoint(head).checksum if foreign else None
        return inputs

    def _begin(self, inputs: dict[str, Any], arithmetic: Mapping[str, Any], stamp: str) -> dict[str, Any] | None:
        """Returns the stored results if the same command has already finished. `stamp` is the command's hash."""
        plan, folder, stored = self.run_plan, self.folder, self.folder.stored_results()
        self._check_earlier_phases()
        same_command = folder.record.get("finished") == stamp
        deleted = folder.record.get("checkpoints_deleted")
        folder.compare_inputs(inputs)
        phases = {phase.name for phase in plan.phases}
        if stored and (same_command or deleted) and folder.has_written(stored, phases, plan.prediction_files()):
            log.info("This run is finished already.")
            return stored
        if stored and deleted:
            raise UserError(
                f"The run in {folder.path} is finished and its checkpoints were deleted, so nothing more can be "
                "trained or written for it. Set another run_name."
            )
        folder.begin(inputs, arithmetic, trains=bool(phases), scores_own_choice=not phases and plan.scores_own_choice())
        folder.store_encoder(plan.backbone)
        return None

    def _check_earlier_phases(self) -> None:
        """Refuse to ignore existing checkpoints, or to pretrain after targets were trained without pretraining."""
        plan, stores = self.run_plan, phase_stores(self.folder.path)
        begun = [stores[phase.name] for phase in plan.phases if phase.name in stores]
        trained = self.config.together((*plan.pretrained, *plan.targets))
        if untrained := [head for head in trained if is_untrained(self.folder.path, head)]:
            raise UserError(
                f"{self.folder.path} holds the scores of {untrained[0]} without training. Set another run_name to "
                "train it; a report then compares the two."
            )
        if begun and not self.config.load_model:
            raise ConfigError(
                f"load_model = 0, but {begun[0].folder} has checkpoints. Set load_model = 1 to resume, or another "
                "run_name."
            )
        if plan.pretrained:
            before = (None, plan.starts.checksums()["load_pretrain_checkpoint"])
            for name, store in stores.items():
                if name != PRETRAIN and (latest := store.resumable()) and latest.state["origin"] in before:
                    raise UserError(
                        f"{store.folder} was trained without pretraining. Set do_pretrain = 0, or another run_name."
                    )

    def _train(self, phase: Phase, loggers: Loggers) -> None:
        plan, store = self.run_plan, self.folder.store(phase.name)
        heads = plan.heads_of(phase.tasks)
        start, start_heads = self._start(phase.name, heads)
        latest = self._latest(store, start)
        if latest and latest.state["progress"]["stopped_by"]:
            log.info("%s is finished already.", phase.name)
            return
        self.strategy.on_main(self.folder.withdraw_results)
        length = f"{phase.last_step:,} steps" if phase.last_step else "until it stops improving"
        log.info("%s: %s, from %s; %s.", phase.name, ", ".join(phase.tasks), start or plan.backbone.name, length)
        self._warn_of_start(start, heads)
        model = self._model(heads, latest, heads) if latest else self._model(heads, start, start_heads)
        if not any(weight.requires_grad for weight in model.parameters()):
            raise ConfigError(
                f"{phase.name} has no weight to train: the encoder is frozen, and the head has none. Set "
                "transfer_paradigm = finetune, or switch its training off to score it as it stands."
            )
        metrics_log, about = MetricsLog(self.folder.path, phase, loggers), self._about(model, heads, start)
        trainer = Trainer(phase, model, self.strategy, store, metrics_log, about, self.config.checkpoint_minutes)
        if latest:
            trainer.restore(latest)
        if trainer.train().selected_step == 0:
            log.warning("%s never beat its start, and so hands on the weights that it began with.", phase.name)

    def _store_untrained(self, owner: str, heads: Sequence[str]) -> None:
        """A checkpoint at step 0, so that the run predicts and exports like any other, without its source."""
        store = self.folder.store(name := target_phase_name(owner))
        start, _ = self._start(name, heads)
        if not self._latest(store, start):
            self._warn_of_start(start, heads)
            log.info("%s is scored as it stands, with the encoder of %s.", owner, start or self.run_plan.backbone.name)
            model, progress = self._model(heads, start, []), Progress(selected_step=0, stopped_by=NO_TRAINING)
            state = self._about(model, heads, start) | {"progress": progress.state_dict(), "keep": False}
            self.strategy.on_main(lambda: store.save(state, model.weights(), {}))

    def _start(self, phase: str, heads: Sequence[str]) -> tuple[Checkpoint | None, list[str]]:
        """The checkpoint to start from, and those of the heads that go on from this run's own pretraining."""
        plan = self.run_plan
        follows = phase != PRETRAIN and not plan.starts.parent
        if follows and (start := self.strategy.on_main(self.folder.store(PRETRAIN).selected)):
            plan.own.warn_if_unfinished(start)
            return start, [head for head in heads if head in start.state["heads"]]
        if plan.parent and (start := plan.starts.loaded(heads[0])):
            plan.parent.warn_if_unfinished(start)
            return start, []
        return None, []

    def _warn_of_start(self, start: Checkpoint | None, heads: Sequence[str]) -> None:
        for warning in self.run_plan.starts.left_behind(start, heads) if start else ():
            log.warning("%s", warning)

    def _latest(self, store: CheckpointStore, start: Checkpoint | None) -> Checkpoint | None:
        latest = self.strategy.on_main(store.resumable)
        if latest and latest.state["origin"] != (start and start.checksum):
            raise UserError(
                f"{store.folder} was trained from other weights than {start or 'the pretrained ones'}, where it would "
                "start now. Set another run_name, or switch the phases as they were."
            )
        return latest

    def _about(self, model: MultiTaskModel, heads: Sequence[str], start: Checkpoint | None) -> dict[str, Any]:
        data = {head: self.run_plan.data[head] for head in heads}
        return describe(self.run_plan.backbone, model.encoder.checksum, data) | {"origin": start and start.checksum}

    def _heads_by_model(self) -> dict[tuple[str, Checkpoint], list[str]]:
        """The heads to be scored, with those of one declaration and checkpoint together."""
        plan, found = self.run_plan, dict[tuple[str, Checkpoint], list[str]]()
        for head in plan.heads_of(plan.evaluated):
            found.setdefault((self.config.trained_as(head), plan.scored_checkpoint(head)), []).append(head)
        return found

    def _score(self, heads: Sequence[str], checkpoint: Checkpoint, results: Results) -> None:
        plan, setup, is_main = self.run_plan, self.strategy.setup, self.strategy.is_main
        plan.scored.warn_if_unfinished(checkpoint)
        model = self._model(heads, checkpoint, heads)
        hashes = self.strategy.on_main(lambda: model.sha256_by_head(heads))
        self.strategy.prepare(model)
        evaluated = (name for name in plan.evaluated if plan.tasks[name].head_name in heads)
        evaluate = partial(self._evaluate, model, {})
        for owner, names in self.config.together(evaluated).items():
            log.info("Evaluating %s with %s.", ", ".join(names), checkpoint)
            tasks = {name: plan.data[name] for name in names}
            for split in (split for split in plan.eval_splits if split in plan.splits[names[0]]):
                write = is_main and split in self.config.write_preds
                with memory_advice(setup, f"in the evaluation of {owner}", for_evaluation(setup, plan.tasks[names[0]])):
                    scores = results.score(tasks, split, evaluate, write)
                for name, data in tasks.items() if is_main else ():
                    head = data.task.head_name
                    results.add(data, split, scores[name], checkpoint, hashes[head], model.branch(head).mix)

    def _evaluate(
        self,
        model: MultiTaskModel,
        corpora: EmbeddedCorpora,
        datasets: Mapping[str, Dataset],
        handlers: Mapping[str, Handler],
    ) -> dict[str, Score]:
        tasks = [self.run_plan.tasks[name] for name in datasets]
        return evaluate_together(model, self.strategy, tasks, joined(datasets), each_batch=handlers, corpora=corpora)

    def _model(self, heads: Sequence[str], checkpoint: Checkpoint | None, loaded: Sequence[str]) -> MultiTaskModel:
        """A fresh model, so that no phase sees another's updates, with the encoder and `loaded` from a checkpoint."""
        self.strategy.release()
        if self._live_encoders:  # a reference cycle keeps the previous encoder in memory
            gc.collect()
        encoder, self._unused_encoder = self._unused_encoder or self.run_plan.load_encoder(), None
        model = self.run_plan.build_model(encoder, heads, checkpoint, loaded)
        self._live_encoders.add(encoder)
        read = cache(Checkpoint.tensors)  # the encoder and the kept heads mostly come from one file
        if checkpoint:
            tasks = [self.run_plan.tasks[head] for head in loaded]
            check_fit(checkpoint, self.run_plan.backbone, tasks, encoder.checksum)
            model.load_weights(read(checkpoint), loaded, checkpoint)
        for head in heads:
            if head not in loaded and (kept := self.run_plan.starts.kept.get(head)):
                kept.load_into(model, read)
        return model

    def _prune_checkpoints(self) -> None:
        """Delete the fallback checkpoints once the results are written, or all with delete_checkpoints_when_done."""
        stores = phase_stores(self.folder.path).values()
        if self.config.delete_checkpoints_when_done and stores:
            if self.config.pretraining.keep_all_checkpoints or any(store.keeps_any() for store in stores):
                log.info("The checkpoints stay, as keep_all_checkpoints asked.")
            elif not self.config.do_full_eval:
                log.info("The checkpoints stay until a command with do_full_eval = 1 has scored them.")
            else:
                self.folder.update(checkpoints_deleted=True)
                storage.remove(self.folder.path / CHECKPOINTS)
                return
        for store in stores:
            if not self.config.pretraining.keep_all_checkpoints and store.finished():
                store.prune(keep_last=1)
