"""Refuses settings that are each valid but do not go together."""

import os

from nlpmt.config.mixing import loss_scales, task_weights
from nlpmt.config.names import TaskNames
from nlpmt.config.schema import Config, TrainOptions
from nlpmt.config.settings import Scope, Settings
from nlpmt.errors import ConfigError


def trained_targets(config: Config, names: TaskNames) -> tuple[str, ...]:
    """The target tasks that have a head of their own to train."""
    return tuple(
        task
        for task in config.target_tasks
        if task not in names.diagnostics and config.task_options[task].use_classifier is None
    )


def check_config(config: Config, settings: Settings, names: TaskNames) -> None:
    _check_tasks(config, settings.top)
    for task in config.task_options:
        _check_lender(task, config, settings, names)
    _check_transfer(config, settings.top, names)
    _check_mixing(config, settings.top)
    _check_balancer(config, settings.top)
    _check_shards(config, settings.top)
    if config.do_pretrain:
        _check_stopping(config.pretraining, "pretraining", "max_vals", settings.top)
    if config.do_target_task_training:
        for task in trained_targets(config, names):
            scope = settings.block(task) if "max_epochs" in settings.block(task).origins else settings.top
            training = config.task_options[task].target_training
            _check_stopping(training, f"the target training of {task}", "target_train_max_vals", scope)


def _check_tasks(config: Config, top: Scope) -> None:
    if not config.pretrain_tasks and not config.target_tasks:
        raise ConfigError("There are no tasks to run. Set pretrain_tasks or target_tasks, such as target_tasks = rte.")
    for switch, key in (("do_pretrain", "pretrain_tasks"), ("do_target_task_training", "target_tasks")):
        if top.values.get(switch) and not getattr(config, key):
            raise top.error(switch, f"{switch} is on, but {key} has no task to train. List some, or set {switch} = 0.")


def _check_lender(task: str, config: Config, settings: Settings, names: TaskNames) -> None:
    lender = config.task_options[task].use_classifier
    scope = settings.block(task)
    if "use_classifier" not in scope.origins and task not in names.lenders:
        scope = settings.top
    if lender is None:
        if task in names.diagnostics:
            raise scope.error("use_classifier", f"{task} is never trained. Lend it a head with {task}.use_classifier.")
        return
    if lender in config.task_options and (further := config.task_options[lender].use_classifier):
        problem = f"which itself borrows that of {further}. Name a task that has its own head."
    elif config.load_eval_checkpoint and not (config.do_pretrain and task in config.pretrain_tasks):
        return
    elif task in config.pretrain_tasks and lender not in config.pretrain_tasks:
        problem = f"which is not pretrained with it. Add {lender} to pretrain_tasks."
    elif lender not in config.pretrain_tasks + config.target_tasks:
        problem = "which is in no task list. Add it to pretrain_tasks or target_tasks, or set load_eval_checkpoint."
    else:
        return
    raise scope.error("use_classifier", f"{task} borrows the head of {lender} (use_classifier), {problem}")


def _check_transfer(config: Config, top: Scope, names: TaskNames) -> None:
    if config.do_pretrain and config.load_target_train_checkpoint:
        raise top.error(
            "load_target_train_checkpoint",
            "load_target_train_checkpoint would discard the pretraining. Set do_pretrain = 0, or unset the checkpoint.",
        )
    if not config.do_target_task_training:
        return
    twice = [task for task in trained_targets(config, names) if task in config.pretrain_tasks]
    if twice and config.do_pretrain and not config.allow_reuse_of_pretraining_parameters:
        raise top.error(
            "target_tasks",
            f"{', '.join(twice)} would be trained in both phases. Set do_target_task_training = 0 to train once, "
            "or allow_reuse_of_pretraining_parameters = 1 to train twice.",
        )
    pretrained_earlier = bool(config.pretrain_tasks) and os.path.isdir(config.run_dir / "checkpoints")
    loads = config.load_pretrain_checkpoint or config.load_target_train_checkpoint
    has_start = config.do_pretrain or loads or pretrained_earlier
    if config.encoder.transfer_paradigm == "frozen" and not has_start and not config.allow_untrained_encoder_parameters:
        raise top.error(
            "transfer_paradigm",
            "transfer_paradigm is frozen, and target training has no pretraining or load_target_train_checkpoint to "
            "start from. Set allow_untrained_encoder_parameters = 1 to probe the model as it is, "
            "or transfer_paradigm = finetune.",
        )


def _check_mixing(config: Config, top: Scope) -> None:
    sizes = [1] * len(config.together(config.pretrain_tasks))
    try:
        task_weights(config.weighting_method, sizes, sizes)
    except ConfigError as problem:
        raise top.error("weighting_method", str(problem)) from None
    try:
        loss_scales(config.scaling_method, sizes)
    except ConfigError as problem:
        raise top.error("scaling_method", str(problem)) from None
    watched = config.early_stopping_method
    if config.pretrain_tasks and watched not in ("auto", *config.pretrain_tasks):
        raise top.error(
            "early_stopping_method",
            f"early_stopping_method = {watched} must be auto or one of the pretraining tasks: "
            f"{', '.join(config.pretrain_tasks)}.",
        )


def _check_balancer(config: Config, top: Scope) -> None:
    """A phase that is switched off counts too, since another command may run it under the same settings."""
    trains = config.do_pretrain or config.do_target_task_training
    if not (config.balancer and trains) or config.has_several_terms(True) or config.has_several_terms(False):
        return
    remedy = "Set tasks_per_step = all, or a number above 1"
    if len(config.pretrain_tasks) < 2:
        remedy = "List several pretrain_tasks and set tasks_per_step = all, or declare a task with several heads"
    raise top.error(
        "balancer",
        f"balancer = {config.balancer} has nothing to balance, since each update holds only one loss. {remedy}; or "
        "set balancer = none.",
    )


def _check_shards(config: Config, top: Scope) -> None:
    if not config.devices.shards:
        return
    if not config.encoder.split_invariant:
        raise top.error(
            "split_invariant",
            "split_invariant = 0 lets dropout depend on the devices, so shards could not give the same bits. "
            "Set split_invariant = 1, or shards = none.",
        )
    if config.encoder.compile:
        raise top.error(
            "compile",
            "compile = 1 tunes its kernels to the first shapes that a process sees, so shards could not give the "
            "same bits. Set compile = 0, or shards = none.",
        )


def _check_stopping(options: TrainOptions, phase: str, max_vals_key: str, scope: Scope) -> None:
    if options.max_epochs or options.max_steps or options.max_vals:
        return
    ends = f"max_epochs, max_steps or {max_vals_key}"
    if options.schedule in ("linear", "cosine"):
        cause = f"lr_schedule = {options.lr_schedule}" if options.lr_schedule else options.optimizer
        raise scope.error("max_epochs", f"{cause} decays its rate towards the end, but {phase} has none. Set {ends}.")
    if options.schedule and options.warmup_ratio:
        problem = f"warmup_ratio is a share of the steps, but {phase} has no end."
        raise scope.error("max_epochs", f"{problem} Set warmup_ratio = 0, or {ends}.")
    decays = options.optimizer != "adamw" and options.lr_decay_factor < 1
    if options.patience is None and not (options.min_lr and decays):
        raise scope.error("max_epochs", f"{phase} would never stop. Set patience, min_lr, {ends}.")
