"""Adds LoRA adapters to a model's linear layers, through peft."""

import copy
from typing import Any

from torch import Tensor, nn

from nlpmt import extras
from nlpmt.config import LoraOptions
from nlpmt.errors import ConfigError, suggest
from nlpmt.hashing import stable_key
from nlpmt.model.randomness import seeded


def targets(layers: nn.ModuleList, options: LoraOptions) -> list[nn.Module]:
    """The linear layers that get an adapter."""
    from transformers.pytorch_utils import Conv1D

    extras.require("lora", "peft")
    linear = {name: part for name, part in layers.named_modules() if isinstance(part, nn.Linear | Conv1D)}
    return [
        linear[name] for name in [n for target in options.targets for n in _matching(target, list(linear))] or linear
    ]


def add_adapters(model: nn.Module, layers: nn.ModuleList, options: LoraOptions, seed: int) -> None:
    """The adapters start at zero, so the model's output is unchanged."""
    chosen = targets(layers, options)
    import peft

    settings = peft.LoraConfig(
        r=options.rank,
        lora_alpha=options.alpha,  # type: ignore[arg-type]
        target_modules=[name for name, part in model.named_modules() if part in chosen],
        fan_in_fan_out=not isinstance(chosen[0], nn.Linear),
    )
    with seeded(stable_key(seed, "lora")):
        peft.inject_adapter_in_model(settings, model)


def _matching(target: str, names: list[str]) -> list[str]:
    if found := [name for name in names if f".{name}".endswith(f".{target}")]:
        return found
    known = {name.rpartition(".")[2] for name in names}
    raise ConfigError(f"lora.targets: the encoder's layers have no linear part {target!r}. {suggest(target, known)}")


def is_adapter(tensor_name: str) -> bool:
    return ".lora_" in tensor_name


def merged_weight(layer: Any) -> Tensor:
    """A linear layer's weight, plus its LoRA delta if it has one."""
    return layer.weight if isinstance(layer, nn.Linear) else layer.weight + layer.get_delta_weight("default")


def merged(model: nn.Module) -> Any:
    """A copy of the model with the adapters merged into the base weights."""
    from peft.tuners.lora import LoraLayer

    model = copy.deepcopy(model)
    for name, module in list(model.named_modules()):
        if isinstance(module, LoraLayer):
            module.merge()
            model.set_submodule(name, module.get_base_layer())
    del model.peft_config
    return model
