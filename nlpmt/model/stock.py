"""Builds a transformers model from its config, and finds the encoder in it."""

import copy
from typing import Any

import torch

from nlpmt.model.randomness import seeded


def random_model(auto_class: str, config: Any, trust_remote_code: bool, **options: Any) -> Any:
    """A model in fp32 with random weights."""
    import transformers

    with seeded(0):
        return getattr(transformers, auto_class).from_config(
            copy.deepcopy(config), dtype=torch.float32, trust_remote_code=trust_remote_code, **options
        )


def is_encoder_decoder(config: Any) -> bool:
    """Whether `AutoModel` has a decoder too. It does even for a T5 encoder that was saved alone."""
    return bool(config.is_encoder_decoder or getattr(type(config), "is_encoder_decoder", False))


def encoder_of(model: Any) -> Any:
    """The part of a base model that nlpmt trains."""
    return model.get_encoder() if is_encoder_decoder(model.config) else model


def fine_tuned_for(config: Any) -> str | None:
    """What the saved model's head does, as its class says: such as `SequenceClassification`."""
    purposes = ("SequenceClassification", "TokenClassification", "QuestionAnswering", "MultipleChoice")
    classes = " ".join(config.architectures or ())
    return next((purpose for purpose in purposes if f"For{purpose}" in classes), None)


def own_classes(config: Any) -> list[str]:
    """The model classes that come with the model and not with transformers, each as `module.Class`."""
    classes = getattr(config, "auto_map", None) or {}
    return [name for auto_class, name in classes.items() if auto_class.startswith("AutoModel")]
