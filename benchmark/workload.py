"""Builds a sample of batches on which any trainer can be timed, and times nlpmt's command line on it.

Training loops over the sample, first to warm up and then for a few timed passes, so every side gets the same examples.
"""

import argparse
import json
import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmark import generated
from benchmark.common import MAIN, hocon
from benchmark.turns import Command, chained, in_turns
from nlpmt import Example
from nlpmt.catalogue import create_tasks
from nlpmt.config import EncoderOptions
from nlpmt.errors import ConfigError
from nlpmt.model.backbone import Backbone
from nlpmt.runs.entry import load_config

RANDOM_BERT = "random-bert-base"
GENERATED_BATCHES = 50  # in a generated training split: as many as Trainer sorts at once when it groups by length

Side = Callable[[Path], Command]  # one contender; its process writes results.json, with its peak memory, to the path


@dataclass
class Timing:
    """Examples per second, and the peak memory of the device that did the work."""

    training: float
    evaluation: float
    peak_bytes: int


@dataclass
class Workload:
    task: str
    folder: str  # with train.jsonl, in the order of its length-grouped batches, and val.jsonl
    model: str
    labels: list[str]  # none for a regression
    pairs: bool
    lengths: dict[str, list[int]]  # of each example of the two files, in tokens
    batch_size: int
    max_length: int
    steps: int  # in one pass over the sample
    turn_steps: int
    warmup_passes: int
    repeats: int
    cuda: int
    precision: str


def add_arguments(parser: argparse.ArgumentParser, tasks: Sequence[str], out: str) -> None:
    parser.add_argument("--data_dir", default="data")
    parser.add_argument("--tasks", nargs="+", default=tasks, help="classification and regression tasks")
    made_up = f"generate text in place of data_dir's; a task is then {', '.join(generated.LENGTHS)}, or a length"
    parser.add_argument("--generated", action="store_true", help=made_up)
    model = f"a name or a folder; {RANDOM_BERT} is built on the spot, for machines without the hub"
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help=model)
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--max_length", type=int, default=128)
    parser.add_argument("--cuda", type=int, default=0 if torch.cuda.is_available() else -1, help="-1 is the CPU")
    parser.add_argument("--precision", choices=("fp32", "tf32", "bf16", "fp16"), default="fp32")
    parser.add_argument("--steps", type=int, default=10, help="batches in the training sample")
    parser.add_argument("--warmup", type=int, default=30, help="the least number of untimed steps")
    parser.add_argument("--val_examples", type=int, default=2000, help="the most examples to evaluate")
    parser.add_argument("--repeats", type=int, default=3, help="timed passes; the figures are their medians")
    parser.add_argument("--overrides", "-o", action="append", default=[], help="further settings for nlpmt")
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), default=out)


def prepare(name: str, options: argparse.Namespace) -> Workload:
    """The sample is spread evenly over the batches that Trainer forms of the whole split when it groups by length."""
    from transformers.trainer_pt_utils import get_length_grouped_indices

    name, labels, train, val, model = (_generate if options.generated else _read)(name, options)
    folder = options.out / name
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer, pairs, size = _tokenizer(model), train[0].text_b is not None, options.batch_size
    max_length = int(name) if options.generated and name.isdecimal() else options.max_length

    def lengths(examples: Sequence[Example]) -> list[int]:
        texts = [(example.text, example.text_b) if pairs else example.text for example in examples]
        return [len(ids) for ids in tokenizer(texts, truncation=True, max_length=max_length)["input_ids"]]

    tokens, rng = lengths(train), torch.Generator().manual_seed(0)
    order = get_length_grouped_indices(tokens, size, generator=rng)
    batches = [order[first : first + size] for first in range(0, len(order) - size + 1, size)]
    if len(batches) < options.steps:
        raise ConfigError(f"{name} fills only {len(batches)} batches. Lower --steps or --batch_size.")
    batches.sort(key=lambda batch: sum(tokens[at] for at in batch))
    ranks = (torch.randperm(options.steps, generator=rng) + 0.5) * len(batches) / options.steps
    splits = {"train": [train[at] for rank in ranks for at in batches[int(rank)]], "val": val}
    for split, examples in splits.items():
        rows = ({"text": e.text, "label": e.label} | ({"text_b": e.text_b} if pairs else {}) for e in examples)
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return Workload(
        *(name, str(folder), model, list(labels), pairs),
        lengths={split: lengths(examples) for split, examples in splits.items()},
        batch_size=size,
        max_length=max_length,
        steps=options.steps,
        turn_steps=1 if options.cuda < 0 else options.steps,  # the end of a turn syncs with the GPU
        warmup_passes=max(1, math.ceil(options.warmup / options.steps)),
        repeats=options.repeats,
        cuda=options.cuda,
        precision=options.precision,
    )


class _Source(NamedTuple):
    name: str
    labels: Sequence[str]
    train: list[Example]
    val: list[Example]
    model: str


def _read(name: str, options: argparse.Namespace) -> _Source:
    config = load_config([], hocon(data_dir=options.data_dir, target_tasks=name))
    task = create_tasks(config)[config.target_tasks[0]]
    if task.kind not in ("classification", "regression"):
        raise ConfigError(f"{name} is a {task.kind} task. Choose classification or regression tasks.")
    train, val = list(task.checked_examples("train")), list(task.checked_examples("val"))[: options.val_examples]
    model = _random_bert(options.out / task.name / "model", train) if options.model == RANDOM_BERT else options.model
    return _Source(task.name, task.labels, train, val, model)


def _generate(name: str, options: argparse.Namespace) -> _Source:
    model = generated.random_bert(options.out / "model") if options.model == RANDOM_BERT else options.model
    tokenizer, batches = _tokenizer(model), max(options.steps, GENERATED_BATCHES)
    train = generated.examples(name, batches * options.batch_size, tokenizer)
    return _Source(name, generated.LABELS, train, generated.examples(name, options.val_examples, tokenizer, 1), model)


def _tokenizer(model: str) -> Any:
    return Backbone(EncoderOptions(input_module=model)).tokenizer


def _random_bert(folder: Path, examples: Sequence[Example]) -> str:
    import transformers

    config = transformers.BertConfig()
    texts = [text for example in examples for text in (example.text, example.text_b) if text]
    transformers.BertTokenizer().train_new_from_iterator([texts], config.vocab_size).save_pretrained(folder)
    transformers.BertModel(config).save_pretrained(folder)
    return str(folder)


def declaration(work: Workload) -> dict[str, Any]:
    """The config that declares the workload's files as a task."""
    declared: dict[str, Any] = (
        {"kind": "classification", "labels": work.labels} if work.labels else {"kind": "regression"}
    )
    declared |= {"train": "train.jsonl", "val": "val.jsonl", "text": "text", "label": "label"}
    return declared | ({"text_b": "text_b"} if work.pairs else {})


def nlpmt_side(work: Workload, overrides: Sequence[str], **environment: str) -> Side:
    passes = work.warmup_passes + work.repeats
    environment |= {"TURN_STEPS": str(work.turn_steps), "REPEATS": str(work.repeats)}

    def command(out: Path) -> Command:
        settings = hocon(
            tasks={"timed": declaration(work)},
            pretrain_tasks="timed",
            **dict.fromkeys(("data_dir", "project_dir"), work.folder),
            run_dir=out,
            input_module=work.model,
            **{key: getattr(work, key) for key in ("batch_size", "max_length", "cuda", "precision")},
            max_epochs=passes,
            val_interval=passes * work.steps,
            val_data_limit=work.batch_size,
            plugins=["benchmark.stopwatch", *["benchmark.switches"] * ("SWITCH_OFF" in environment)],
        )
        return Command([MAIN, *(f"--overrides={text}" for text in (settings, *overrides))], environment)

    return command


def race(work: Workload, sides: Mapping[str, Side]) -> dict[str, list[Timing]]:
    """Run the sides in turns. Returns the timing of each pass after the warm-up."""
    return races([work], {name: [side] for name, side in sides.items()})[0]


def races(works: Sequence[Workload], sides: Mapping[str, Sequence[Side]]) -> list[dict[str, list[Timing]]]:
    """A race on each workload, with one process for each side, which saves start-up time.

    The workloads must have equal numbers of steps and passes. A peak of memory includes the earlier workloads.
    """
    with tempfile.TemporaryDirectory(dir=works[0].folder) as scratch:
        folders = {name: [Path(scratch, f"{n}-{work.task}") for work in works] for n, name in enumerate(sides)}
        commands = {name: [side(out) for side, out in zip(sides[name], folders[name], strict=True)] for name in sides}
        seconds = in_turns({name: chained(own) for name, own in commands.items()})

        def timed(name: str, at: int) -> list[Timing]:
            turns = {stage: np.reshape(own, (len(works), -1))[at].tolist() for stage, own in seconds[name].items()}
            return timings(works[at], turns, _peak(folders[name][at]))

        return [{name: timed(name, at) for name in sides} for at in range(len(works))]


def timings(work: Workload, seconds: Mapping[str, Sequence[float]], peak: int) -> list[Timing]:
    passes = np.reshape(seconds["training"], (work.warmup_passes + work.repeats, -1)).sum(1)[work.warmup_passes :]
    return [
        Timing(len(work.lengths["train"]) / training, len(work.lengths["val"]) / evaluation, peak)
        for training, evaluation in zip(passes.tolist(), seconds["evaluation"], strict=True)
    ]


def _peak(folder: Path) -> int:
    peaks = json.loads((folder / "results.json").read_text(encoding="utf-8"))["peak_memory_bytes"]
    return peaks.get("gpu", peaks["host"])
