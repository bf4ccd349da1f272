"""Rebuilds a trained model from its run folder alone."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from nlpmt.config import EncoderOptions
from nlpmt.console import log
from nlpmt.errors import ConfigError, UserError
from nlpmt.model import Backbone, Encoder, Head, MultiTaskModel, stock
from nlpmt.model.classifiers import for_stored_head
from nlpmt.run_files import MODEL
from nlpmt.training.checkpoints import Checkpoint

_ENCODER_PREFIX = "encoder.model."


class StoredBackbone(Backbone):
    """The config and tokenizer that a run keeps, with the pretrained weights where its checkpoints lack them."""

    def __init__(self, options: EncoderOptions, folder: Path) -> None:
        if not (folder / "config.json").is_file():
            raise UserError(f"{folder / 'config.json'} is missing. Copy the whole run folder.")
        super().__init__(replace(options, input_module=str(folder)))
        self.weights_file = folder / MODEL
        self.trained: Mapping[str, Tensor] = {}
        self.has_pretrained_parts = True

    def copy_with(self, **changes: Any) -> "StoredBackbone":
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def load(self, auto_class: str = "AutoModel") -> tuple[Any, set[str]]:
        """Reports no tensor as untrained, since the checkpoint holds whatever the encoder folder does not."""
        if self.weights_file.exists():
            return super().load(auto_class)[0], set()
        with self._loading():
            model = stock.random_model(
                auto_class, self.config, self.options.trust_remote_code, attn_implementation="eager"
            )
        # Loaded now, so that the encoder's self-checks run on the trained weights and not on random ones.
        own = stock.encoder_of(model).state_dict()
        for name, tensor in own.items():
            if (saved := self.trained.get(_ENCODER_PREFIX + name)) is not None and saved.shape == tensor.shape:
                tensor.copy_(saved)
        return model.eval(), set()

    def pretrained_part(self, auto_class: str, name: str) -> Any:
        return super().pretrained_part(auto_class, name) if self.has_pretrained_parts else None

    def _cannot_load(self, reason: str) -> ConfigError:
        return ConfigError(f"Cannot load {self.name}. If it is damaged, copy the run folder again. {reason}")


class Restorer:
    """Heads from one checkpoint share one encoder, and its file is read once."""

    def __init__(self, backbone: StoredBackbone, longest: int, precision: str) -> None:
        self.backbone, self.longest, self.precision = backbone, longest, precision
        self._encoders: dict[Checkpoint, Encoder] = {}
        self._head_tensors: dict[Checkpoint, dict[str, Tensor]] = {}

    def forget(self) -> None:
        self._encoders.clear()
        self._head_tensors.clear()

    def model(self, checkpoint: Checkpoint, heads: Mapping[str, Callable[[Backbone], Head]]) -> MultiTaskModel:
        if checkpoint.state["encoder"]["vocabulary"] != self.backbone.vocabulary_digest:
            raise UserError(
                f"The checkpoint {checkpoint} was trained with another vocabulary than that in {self.backbone.name}. "
                "Use the checkpoints and the encoder folder of one run."
            )
        if checkpoint not in self._encoders:
            self._load(checkpoint)
        encoder = self._encoders[checkpoint]
        # The encoder's own tensors stand in for the checkpoint's, so that these are not held twice.
        tensors = MultiTaskModel(encoder, {}, 0, self.precision).weights() | self._head_tensors[checkpoint]
        # A head's shape may depend on whether a part such as the pooler was pretrained. Only its tensors tell.
        errors = []
        for has_pretrained_parts in (True, False):
            backbone = self.backbone.copy_with(has_pretrained_parts=has_pretrained_parts)
            builders = {name: partial(build, for_stored_head(backbone, name, tensors)) for name, build in heads.items()}
            model = MultiTaskModel(encoder, builders, 0, self.precision)
            _untie(model, tensors)
            try:
                model.load_weights(tensors, heads, checkpoint)
                return model.eval()
            except UserError as error:
                errors.append(error)
        raise errors[0]

    def _load(self, checkpoint: Checkpoint) -> None:
        log.info("Loading %s.", checkpoint)
        tensors = checkpoint.tensors()
        model = MultiTaskModel(self._encoder(tensors, checkpoint), {}, 0, self.precision)
        _untie(model, tensors)
        model.load_weights(tensors, (), checkpoint)
        self._encoders[checkpoint] = model.encoder
        # Cloned, since a view would keep the whole file mapped.
        self._head_tensors[checkpoint] = {key: own.clone() for key, own in tensors.items() if key.startswith("heads.")}

    def _encoder(self, tensors: Mapping[str, Tensor], checkpoint: Checkpoint) -> Encoder:
        encoder = Encoder(self.backbone.copy_with(trained=tensors), self.longest, precision=self.precision)
        file = self.backbone.weights_file
        if not file.exists():
            if lost := [name for name, _ in encoder.named_parameters("encoder") if name not in tensors]:
                raise UserError(
                    f"The checkpoint {checkpoint} does not hold {lost[0]}, and {file} is missing. "
                    "Copy the whole run folder."
                )
        elif checkpoint.state["encoder"]["pretrained"] != encoder.checksum:
            raise UserError(f"{file} does not hold the weights that the run began with. Copy the run folder again.")
        return encoder


def _untie(model: nn.Module, saved: Mapping[str, Tensor]) -> None:
    """Untie tensors that the model's config ties, but that its pretrained weights and the checkpoint keep apart."""
    seen = set()
    for name, parameter in list(model.named_parameters(remove_duplicate=False)):
        if parameter in seen and name in saved:
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, nn.Parameter(parameter.detach().clone()))
        seen.add(parameter)
