"""Every setting, with its type, default, range and meaning. Field names are the config keys."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Split = Literal["train", "val", "test"]
Optimizer = Literal[
    "adamw", "adam", "bert_adam", "sgd", "adagrad", "adadelta", "rmsprop", "adamax", "averaged_sgd", "sparse_adam"
]
Kind = Literal[
    "classification",
    "multilabel",
    "regression",
    "multiple_choice",
    "tagging",
    "span_classification",
    "extractive_qa",
    "masked_lm",
]
Column = str | int


@dataclass(frozen=True)
class About:
    """What a field's type leaves unsaid. A field with this metadata is a config key."""

    help: str
    low: float | None = None  # inclusive bounds
    high: float | None = None
    above: float | None = None  # exclusive bounds
    below: float | None = None
    off: tuple[int, ...] = ()  # numbers that stand for None
    defines_run: bool = True
    derived: str | None = None  # the default in words, where it depends on other keys


def about(help: str, **facts: Any) -> dict[str, About]:
    return {"about": About(help, **facts)}


def aside(help: str, **facts: Any) -> dict[str, About]:
    """Metadata of a setting that does not define the run, and so may change when it resumes."""
    return about(help, defines_run=False, **facts)


@dataclass(frozen=True)
class DeviceOptions:
    """Where the work is done. Only `shards` changes the run."""

    # () is the CPU.
    cuda: Literal["auto"] | tuple[int, ...] = field(
        default="auto", metadata=aside("The GPUs to use: one id or a list; -1 is the CPU.", low=0)
    )
    strategy: str = field(default="auto", metadata=aside("`auto`, `single`, `dp`, `ddp`, or a strategy from a plugin."))
    replicas: Literal["auto"] | int = field(
        default="auto",
        metadata=aside("Model copies that share each batch; `auto` is one per GPU or core, up to `shards`.", low=1),
    )
    shards: int | None = field(
        default=None,
        metadata=about(
            "Computes each update in this many fixed pieces, which gives the same bits on 1 to that many replicas.",
            low=1,
            high=4096,
            off=(0, -1),
        ),
    )
    precision: Literal["fp32", "bf16", "fp16"] = field(
        default="fp32", metadata=aside("The arithmetic of the forward pass.")
    )
    ddp_port: int | None = field(
        default=None,
        metadata=aside("The port on which `ddp` workers meet; none picks a free one.", low=1, high=65535, off=(0,)),
    )
    ddp_timeout: float = field(
        default=600.0, metadata=aside("Seconds that a `ddp` worker waits for the others.", above=0)
    )


@dataclass(frozen=True)
class LoraOptions:
    """Low-rank adapters, which are trained in place of the encoder's own weights."""

    rank: int = field(default=8, metadata=about("The rank of each adapter; 0 switches LoRA off.", low=0))
    alpha: float = field(default=16.0, metadata=about("An adapter's output is scaled by `alpha / rank`.", above=0))
    targets: tuple[str, ...] = field(
        default=(), metadata=about("Names of the linear parts to adapt, such as `[query, value]`; none is all of them.")
    )


@dataclass(frozen=True)
class EncoderOptions:
    """The shared encoder."""

    input_module: str = field(
        default="FacebookAI/roberta-base", metadata=about("A Hugging Face model name or a local folder.")
    )
    revision: str = field(default="main", metadata=about("The branch, tag or commit of that model."))
    transfer_paradigm: Literal["finetune", "frozen"] = field(
        default="finetune", metadata=about("`frozen` keeps the encoder fixed in every phase.")
    )
    transformers_output_mode: Literal["none", "top", "only", "cat", "mix"] = field(
        default="none",
        metadata=about(
            "What heads read: the top layer, the word embeddings (`only`), both (`cat`) or a learned `mix`."
        ),
    )
    transformers_max_layer: int | None = field(
        default=None, metadata=about("The highest layer used; 0 is the embedding output.", low=0, off=(-1,))
    )
    split_invariant: bool = field(
        default=True,
        metadata=about("Keys dropout on the example, so that the number of devices does not change the run."),
    )
    lora: LoraOptions | None = field(
        default=None, metadata=about("Trains adapters and heads alone; 1 takes the block's defaults.")
    )
    packing: Literal["auto", "off"] = field(default="auto", metadata=aside("`off` forces padded batches."))
    gradient_checkpointing: bool = field(default=False, metadata=aside("Recomputes activations to save memory."))
    compile: bool = field(default=False, metadata=aside("Runs the encoder through `torch.compile`."))


@dataclass(frozen=True)
class InputOptions:
    """How a task's examples become tokens."""

    max_length: int | None = field(
        default=256,
        metadata=about(
            "Tokens in one encoder input; none is the model's limit.",
            low=2,
            off=(-1,),
            derived="256; none if only `max_seq_len` is set",
        ),
    )
    max_seq_len: int | None = field(
        default=None, metadata=about("jiant's limit: each text field keeps this many tokens, less 2.", low=3, off=(-1,))
    )
    skip_bad_rows: bool = field(
        default=False, metadata=about("Skips malformed training rows, and logs them, instead of stopping.")
    )


@dataclass(frozen=True)
class HeadOptions:
    """A task's head and loss."""

    classifier: Literal["auto", "log_reg", "mlp", "fancy_mlp"] = field(
        default="auto", metadata=about("`auto` is the head that `transformers` gives the architecture.")
    )
    dropout: float = field(
        default=0.1, metadata=about("Dropout on the head's input; the encoder keeps its own rates.", low=0, below=1)
    )
    classifier_hid_dim: int = field(
        default=512, metadata=about("The hidden size of `mlp`, `fancy_mlp` and span heads.", low=1)
    )
    classifier_dropout: float = field(
        default=0.2, metadata=about("Dropout inside `mlp` and `fancy_mlp`.", low=0, below=1)
    )
    pool_type: Literal["auto", "first", "final", "max", "mean"] = field(
        default="auto", metadata=about("How a sequence becomes one vector.")
    )
    d_proj: int = field(
        default=512,
        metadata=about(
            "The size of the projection before pooling, with a frozen encoder and one of jiant's classifiers.", low=1
        ),
    )
    span_classifier_loss_fn: Literal["softmax", "sigmoid"] = field(
        default="softmax", metadata=about("The loss of span heads.")
    )
    classifier_span_pooling: str = field(
        default="attn",
        metadata=about('`attn`, or a recipe over the first and last token, such as `"x,y"` or `"x,y,x*y"`.'),
    )
    class_weights: Literal["balanced"] | tuple[float, ...] | Mapping[str, float] | None = field(
        default=None,
        metadata=about("Loss weights: `balanced`, a list in label order, or a block by label name.", low=0),
    )
    label_scale: float = field(
        default=1.0,
        metadata=about("A regression head learns the label divided by this. Predictions are scaled back.", above=0),
    )


@dataclass(frozen=True)
class TrainOptions:
    """One training phase."""

    optimizer: Optimizer = field(
        default="adamw", metadata=about("`adamw` and `bert_adam` warm up and then decay linearly.")
    )
    lr: float = field(default=2e-5, metadata=about("The learning rate, at its peak if there is a schedule.", above=0))
    head_lr: float | None = field(default=None, metadata=about("The heads' learning rate; none is `lr`.", above=0))
    weight_decay: float = field(default=0.01, metadata=about("Decoupled decay in `adamw` and `bert_adam`.", low=0))
    adam_epsilon: float = field(
        default=1e-8,
        metadata=about("Of `adamw`. 1e-6 keeps rounding from growing in long runs at high rates.", above=0),
    )
    max_grad_norm: float | None = field(
        default=1.0, metadata=about("Clips the whole gradient's norm.", above=0, off=(0, -1))
    )
    warmup_ratio: float = field(
        default=0.1, metadata=about("The share of steps that `adamw` and `bert_adam` spend warming up.", low=0, high=1)
    )
    head_warmup_steps: int = field(default=0, metadata=about("Steps at the start in which only the heads move.", low=0))
    accumulation_steps: int = field(
        default=1, metadata=aside("Batches in one update. Its product with `batch_size` defines the run.", low=1)
    )
    max_epochs: float | None = field(
        default=3, metadata=about("Passes over each task's training data.", above=0, off=(-1, 0))
    )
    max_steps: int | None = field(default=None, metadata=about("Updates in the phase.", low=1, off=(-1, 0)))
    val_interval: Literal["epoch"] | int = field(
        default="epoch", metadata=about("Steps between validations, in pretraining or in a task's block.", low=1)
    )
    max_vals: int | None = field(
        default=None, metadata=about("The most validations, in pretraining or in a task's block.", low=1, off=(-1,))
    )
    val_data_limit: int | None = field(
        default=None,
        metadata=about(
            "Validation examples per task during training; the final evaluation uses all.", low=1, off=(-1,)
        ),
    )
    patience: int | None = field(
        default=None,
        metadata=about("Stops after this many validations, plus one, without a new best.", low=0, off=(-1,)),
    )
    min_lr: float | None = field(
        default=None, metadata=about("Stops when plateau decay takes the rate below this.", above=0, off=(0, -1))
    )
    lr_patience: int = field(
        default=1,
        metadata=about(
            "Plateau decay follows this many validations, plus one, without a gain. Not with `adamw`.", low=0
        ),
    )
    lr_decay_factor: float = field(
        default=0.5, metadata=about("What plateau decay multiplies the rate by.", above=0, high=1)
    )
    scheduler_threshold: float = field(
        default=1e-4, metadata=about("The least gain that counts for plateau decay.", low=0)
    )
    dec_val_scale: float = field(
        default=250.0,
        metadata=about("In averages over tasks, a lower-is-better metric m counts as 1 - m / this.", above=0),
    )
    select: Literal["best", "last"] = field(
        default="best", metadata=about("The checkpoint that a phase hands on and reports.")
    )
    validate_at_start: bool = field(default=False, metadata=about("Validates once before the first step."))
    keep_all_checkpoints: bool = field(default=False, metadata=aside("Keeps every validation's checkpoint."))


@dataclass(frozen=True)
class Declaration:
    """A task without code: one entry of the `tasks` block."""

    kind: Kind = field(metadata=about("What is predicted.", derived="required"))
    train: str | None = field(default=None, metadata=aside("The training file, relative to `data_dir`."))
    val: str | float | None = field(
        default=None,
        metadata=aside("The validation file, or the share of the training file to hold out.", above=0, below=1),
    )
    test: str | None = field(default=None, metadata=aside("The test file."))
    text: Column | None = field(default=None, metadata=about("The text column.", low=0))
    text_b: Column | None = field(default=None, metadata=about("The second text of a pair.", low=0))
    label: Column | tuple[Column, ...] | None = field(
        default=None, metadata=about("The label column, or several.", low=0)
    )
    id: Column | None = field(default=None, metadata=about("The id column; none is the example's position.", low=0))
    labels: tuple[str, ...] | None = field(
        default=None, metadata=about("The label names, in order; none reads them from the training file.")
    )
    choices: Column | tuple[Column, ...] | None = field(
        default=None, metadata=about("The options of a multiple-choice task.", low=0)
    )
    spans: Column | tuple[Column, ...] | None = field(
        default=None, metadata=about("The marked spans of a span task.", low=0)
    )
    metrics: tuple[str, ...] | None = field(
        default=None, metadata=about("The metrics to report; none is the kind's own.")
    )
    header: bool | None = field(default=None, metadata=about("Whether a table has a header row; none detects it."))
    separator: str | None = field(default=None, metadata=about("A table's field separator; none detects it."))
    quoting: bool | None = field(default=None, metadata=about("Whether a table uses CSV quoting; none detects it."))
    encoding: str | None = field(default=None, metadata=about("The files' text encoding; none detects it."))
    decimal: Literal[".", ","] | None = field(default=None, metadata=about("The decimal mark; none detects it."))


@dataclass(frozen=True)
class TaskOptions:
    """All that applies to one task: its own block laid over the global keys."""

    inputs: InputOptions = InputOptions()
    head: HeadOptions = HeadOptions()
    target_training: TrainOptions = TrainOptions()
    batch_size: int = field(default=32, metadata=aside("Examples in a batch, over all devices together.", low=1))
    pretrain_data_fraction: float = field(
        default=1.0, metadata=about("The share of the training data used in pretraining.", above=0, high=1)
    )
    target_train_data_fraction: float = field(
        default=1.0, metadata=about("The share of the training data used in target training.", above=0, high=1)
    )
    val_metric: str | None = field(
        default=None, metadata=about("The metric that picks the best checkpoint; none is the task's own.")
    )
    use_classifier: str | None = field(default=None, metadata=about("Another task, whose head this one borrows."))


@dataclass(frozen=True)
class Config:
    """One experiment, checked and resolved."""

    exp_name: str = field(metadata=aside("The folder that related runs share.", derived="the config file's stem"))
    run_name: str = field(metadata=aside("The run's folder.", derived="the tasks and a hash of the settings"))
    project_dir: Path = field(metadata=aside("The root of all output.", derived="`JIANT_PROJECT_PREFIX` or `runs`"))
    data_dir: Path = field(metadata=aside("The root of all data.", derived="`JIANT_DATA_DIR` or `data`"))
    exp_dir: Path = field(metadata=aside("Holds `results.tsv`.", derived="`project_dir/exp_name`"))
    run_dir: Path = field(metadata=aside("Holds the run's files.", derived="`project_dir/exp_name/run_name`"))
    local_log_path: Path = field(metadata=aside("The log file.", derived="`run_dir/log.log`"))
    cache_dir: Path = field(metadata=aside("Holds tokenised data.", derived="`project_dir/.cache`"))

    # Both task lists hold registered names, sorted.
    pretrain_tasks: tuple[str, ...] = field(
        default=(), metadata=about("Tasks and groups trained jointly, in the first phase.")
    )
    target_tasks: tuple[str, ...] = field(
        default=(), metadata=about("Tasks and groups trained one by one, then scored.")
    )
    do_pretrain: bool = field(default=False, metadata=aside("Runs the joint training.", derived="on if it has tasks"))
    do_target_task_training: bool = field(
        default=False, metadata=aside("Runs the target training.", derived="on if it has tasks")
    )
    do_full_eval: bool = field(
        default=False,
        metadata=aside("Scores the target tasks, or the pretraining tasks if there are no targets.", derived="on"),
    )
    random_seed: int = field(default=1234, metadata=about("The seed; a negative one has a seed drawn and recorded."))
    # Files are absolute paths here.
    plugins: tuple[str, ...] = field(
        default=(), metadata=aside("Python files, relative to the config that names them, or module names.")
    )

    weighting_method: str = field(default="proportional", metadata=about("How often each pretraining task is drawn."))
    scaling_method: str = field(default="uniform", metadata=about("How each pretraining task's loss is scaled."))
    early_stopping_method: str = field(
        default="auto", metadata=about("`auto`, or the pretraining task whose metric `patience` watches.")
    )

    load_model: bool = field(
        default=True, metadata=aside("Resumes from the run's own checkpoints; when off, finding any is an error.")
    )
    load_target_train_checkpoint: str | None = field(
        default=None, metadata=aside("A run or checkpoint that target training starts from.")
    )
    load_eval_checkpoint: str | None = field(default=None, metadata=aside("A run or checkpoint to evaluate."))
    allow_untrained_encoder_parameters: bool = field(
        default=False, metadata=aside("Permits frozen target training with no pretraining before it.")
    )
    allow_reuse_of_pretraining_parameters: bool = field(
        default=False, metadata=aside("Permits one task in both training phases.")
    )

    write_preds: tuple[Split, ...] = field(
        default=("val",), metadata=aside("The splits to write predictions for; 0 is none and 1 is `test`.")
    )
    write_strict_glue_format: bool = field(
        default=False, metadata=aside("Writes the leaderboards' file names and formats.")
    )
    delete_checkpoints_when_done: bool = field(
        default=False, metadata=aside("Deletes the checkpoints at the end, unless `keep_all_checkpoints` is on.")
    )

    devices: DeviceOptions = DeviceOptions()
    encoder: EncoderOptions = EncoderOptions()
    pretraining: TrainOptions = TrainOptions()
    task_options: Mapping[str, TaskOptions] = field(default_factory=dict)  # every listed task and every lender
    declarations: Mapping[str, Declaration] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # for the log: keys that were set and have no effect in this run
    task_defaults: TaskOptions = TaskOptions()  # the global keys alone: what a task without a block gets
    # What each task's block sets. Its effect is compared through task_options.
    task_blocks: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, compare=False)

    @property
    def evaluated_tasks(self) -> tuple[str, ...]:
        """The tasks that the last phase scores."""
        return self.target_tasks or self.pretrain_tasks
