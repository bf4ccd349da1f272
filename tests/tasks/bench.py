"""Short ways to take a task through tokenisation and a model, without a run."""

import numpy as np
import torch

from nlpmt import catalogue
from nlpmt.batch import model_inputs
from nlpmt.config import HeadOptions, InputOptions, TaskOptions, read_layers
from nlpmt.config.dump import format_value
from nlpmt.model.encoder import Encoder
from nlpmt.model.multitask import ForwardSpec, MultiTaskModel
from nlpmt.tasks.preparation import TaskData
from tests import support


def options(class_weights=None, label_scale=1.0, **inputs):
    return TaskOptions(InputOptions(**inputs), HeadOptions(class_weights=class_weights, label_scale=label_scale))


def surveyed(task):
    if task.wants_survey():
        for name, value in task.survey(task.checked_examples("train")).items():
            setattr(task, name, tuple(value) if isinstance(value, list) else value)
    return task


def declare(kind, **keys):
    """The class of a task `t` with these keys, by way of a config."""
    text = ", ".join(f"{key} = {format_value(value)}" for key, value in keys.items())
    layers = read_layers([], [f"tasks.t {{ kind = {kind}, {text} }}"])
    return catalogue.task_classes(layers.declarations)["t"]


def declared(folder, files, task_options=None, **keys):
    """A declared task over `files`, a dict from name to content. The first is its training and validation file."""
    for name, content in files.items():
        (folder / name).write_text(content, encoding="utf-8")
    first = next(iter(files))
    return surveyed(declare(**{"train": first, "val": first} | keys)(task_options, folder))


class Bench:
    """A task of one kind whose training and validation examples are given."""

    def __init__(self, kind, examples, model, cache, val=None, members=None, **settings):
        splits = {"train": examples, "val": val or examples}
        cls = type("Toy", (kind,), {"name": "toy", "examples": lambda _, split: splits[split], **(members or {})})
        self.task, self.backbone = cls(options(**settings)), support.backbone(model)
        self.data = TaskData(self.task, self.backbone, cache)

    def batch(self, rows=None):
        return self.data["val"].batch(np.arange(len(self.data["val"])) if rows is None else rows)

    def model(self):
        heads = {"toy": lambda: self.task.build_head(self.backbone)}
        return MultiTaskModel(Encoder(self.backbone, 64), heads, 0, "fp32").eval()


def forward(model, batch, key=0):
    return model(model_inputs(batch, torch.device("cpu")), ForwardSpec("toy", key))
