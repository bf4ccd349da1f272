"""Takes the layers that turn vectors into logits out of a stock language model."""

from collections import OrderedDict
from typing import Any

from torch import nn

# Where a model does not declare them in the order in which they run.
_LAYER_ORDER = {"distilbert": ("vocab_transform", "activation", "vocab_layer_norm", "vocab_projector")}


def layers_above_base(model: Any) -> nn.Sequential:
    """The model's other layers in a chain. The caller tries it against the model."""
    children = {name: child for name, child in model.named_children() if child is not model.base_model}
    return nn.Sequential(
        OrderedDict((name, children[name]) for name in _LAYER_ORDER.get(model.config.model_type, children))
    )


def tied_layer(layers: nn.Module, model: Any) -> str | None:
    """The name of the layer whose weight is the model's word embeddings."""
    embeddings = model.get_input_embeddings().weight
    return next((name for name, own in layers.named_modules() if getattr(own, "weight", None) is embeddings), None)


def lacks_weights(layers: nn.Module, missing: set[str]) -> bool:
    """Whether any of the layers is among the tensors that the pretrained weights lack."""
    return any(name.partition(".")[0] in dict(layers.named_children()) for name in missing)
