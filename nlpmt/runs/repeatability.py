"""Checks, before training with `shards`, that the encoder and the heads are deterministic."""

import pickle
import random
from collections.abc import Sequence

import numpy as np
import torch

from nlpmt.batch import Batch, Ragged, model_inputs
from nlpmt.errors import ConfigError
from nlpmt.model import Encoder, ForwardSpec, MultiTaskModel
from nlpmt.model.randomness import rng_state
from nlpmt.runs.run_plan import RunPlan
from nlpmt.tasks.groups import model_rows


def check_repeatable(plan: RunPlan, encoder: Encoder, device: torch.device) -> None:
    if encoder.uses_global_rng and plan.phases:
        raise ConfigError(
            f"input_module: {plan.backbone.name} ({type(encoder.model).__name__}) draws random numbers that cannot be "
            "keyed by example, so shards could not give the same bits. Choose another model, or set shards = none."
        )
    trained = {name for phase in plan.phases for name in phase.tasks}
    for name, splits in plan.splits.items():
        data, head = model_rows(plan.tasks[name], plan.data[name][splits[0]]), plan.tasks[name].head_name
        batches = [model_inputs(data.batch(np.arange(min(count, len(data)))), device) for count in (2, 1)]
        model = plan.build_model(encoder, [head]).to(device)
        for training in (True, False) if name in trained else (False,):
            if problem := _problem(model.train(training), batches, ForwardSpec(head), device):
                raise ConfigError(
                    f"The head of {head} {problem}, so shards could not give the same bits. Draw through nn.Dropout "
                    "modules, which are keyed by example, and change no state; or set shards = none."
                )


def _problem(model: MultiTaskModel, batches: Sequence[Batch], spec: ForwardSpec, device: torch.device) -> str | None:
    def generators() -> bytes:
        return rng_state(device) + pickle.dumps((random.getstate(), np.random.get_state()))

    def tensors() -> list[bytes]:
        return [_bytes(tensor) for tensor in model.branch(spec.head).buffers()]

    def attributes() -> dict[str, object]:
        modules = model.branch(spec.head).head.named_modules()
        return {f"{path}.{name}".lstrip("."): value for path, own in modules for name, value in vars(own).items()}

    def result(batch: Batch) -> list[bytes]:
        with torch.no_grad():
            loss, count, outputs = model(batch, spec)
        return [_bytes(value) for value in (loss, count, *outputs.values())]

    generators_before, tensors_before, first = generators(), tensors(), result(batches[0])
    if generators() != generators_before:
        return "draws from the random generator of torch, NumPy or Python"
    if tensors() != tensors_before:
        return "changes its buffers as it runs, as batch norm does"
    before = attributes()  # only now, since a head may fill a cache in its first pass
    result(batches[1])
    if changed := [name for name, value in attributes().items() if value is not before.get(name)]:
        return f"sets its attribute {changed[0]} as it runs, which threads would share"
    return "gives another result each time that it runs on the same examples" if result(batches[0]) != first else None


def _bytes(value: torch.Tensor | Ragged | float) -> bytes:
    return torch.as_tensor(value.values if isinstance(value, Ragged) else value).cpu().double().numpy().tobytes()
