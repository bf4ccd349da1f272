"""Loads a pretrained model's config, tokenizer and, on request, weights from the Hugging Face hub or a folder."""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from nlpmt.config import EncoderOptions
from nlpmt.errors import ConfigError
from nlpmt.hashing import digest
from nlpmt.model.randomness import seeded
from nlpmt.process_state import log_level, progress_bars, restored

# These models' position ids start at pad_token_id + 1.
_POSITIONS_AFTER_PADDING = ("roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "data2vec-text", "mpnet")
_UNLIMITED = 1 << 20


class Backbone:
    """What heads and tokenisation need to know of the encoder. Constructing it loads no weights."""

    def __init__(self, options: EncoderOptions) -> None:
        import transformers

        self.options = options
        self.name = options.input_module
        self._parts: dict[tuple[str, str], Any] = {}
        if self.name.startswith(("/", ".", "~")) and not Path(self.name).is_dir():
            raise ConfigError(f"input_module: there is no folder {self.name}.")
        with self._loading():
            self.config = transformers.AutoConfig.from_pretrained(self.name, revision=options.revision)
            self.commit: str | None = self._commit()
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.name, revision=options.revision)
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise ConfigError(f"input_module: {self.name} has no vocabulary. Save the tokenizer beside the model.")
        if len(self.tokenizer) > getattr(self.config, "vocab_size", _UNLIMITED):
            raise ConfigError(
                f"input_module: the tokenizer of {self.name} has {len(self.tokenizer)} tokens, and the model only "
                f"{self.config.vocab_size}. Save the matching tokenizer beside the model."
            )
        if (options.transformers_max_layer or 0) > self.config.num_hidden_layers:
            raise ConfigError(
                f"transformers_max_layer = {options.transformers_max_layer}, but {self.name} has "
                f"{self.config.num_hidden_layers} layers."
            )

    def _commit(self) -> str | None:
        from transformers.utils import cached_file

        if Path(self.name).is_dir():
            return None
        return Path(cached_file(self.name, "config.json", revision=self.options.revision)).parent.name

    @property
    def first_position(self) -> int:
        """The position id of a sequence's first token."""
        return self.config.pad_token_id + 1 if self.config.model_type in _POSITIONS_AFTER_PADDING else 0

    @property
    def max_length(self) -> int:
        """The longest sequence that the model takes."""
        positions = getattr(self.config, "max_position_embeddings", None) or 0
        return min(self.tokenizer.model_max_length, positions - self.first_position if positions > 0 else _UNLIMITED)

    @property
    def width(self) -> int:
        """The hidden size of the vectors that heads read."""
        hidden = self.config.hidden_size
        embedding = getattr(self.config, "embedding_size", hidden)
        return {"only": embedding, "cat": hidden + embedding}.get(self.options.transformers_output_mode, hidden)

    @property
    def top_layer(self) -> int:
        """The highest layer that heads read; 0 is the embedding output."""
        chosen = self.options.transformers_max_layer
        return self.config.num_hidden_layers if chosen is None else chosen

    @property
    def frozen(self) -> bool:
        """Whether training leaves the encoder as it is."""
        return self.options.transfer_paradigm == "frozen"

    @property
    def pool_type(self) -> str:
        """The default pooling: `first` if sequences start with a CLS token, and otherwise `final`."""
        starts_with_cls = self.tokenizer("a")["input_ids"][0] == self.tokenizer.cls_token_id
        return "first" if starts_with_cls else "final"

    @cached_property
    def vocabulary_digest(self) -> str:
        """A hash of the vocabulary."""
        return digest(self.tokenizer.get_vocab())[:16]

    def load(self, auto_class: str = "AutoModel") -> tuple[Any, set[str]]:
        """A new transformers model in fp32, and the names of its tensors that the pretrained weights lack."""
        import transformers

        with self._loading(), seeded(0):
            model, report = getattr(transformers, auto_class).from_pretrained(
                self.name,
                revision=self.options.revision,
                config=copy.deepcopy(self.config),
                dtype=torch.float32,
                attn_implementation="eager",
                output_loading_info=True,
            )
        for parameter in model.parameters():
            parameter.data = parameter.data.clone()  # a memory map's alignment would change the rounding
        return model, set(report["missing_keys"])

    def save_description(self, folder: Path) -> None:
        """Write the config and the tokenizer. These and a checkpoint are enough to rebuild the model."""
        self.config.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def save_weights(self, folder: Path) -> None:
        """Write the pretrained weights, as transformers does."""
        model, missing = self.load()
        with self._loading():
            model.save_pretrained(folder, state_dict={k: v for k, v in model.state_dict().items() if k not in missing})

    def pretrained_part(self, auto_class: str, name: str) -> Any:
        """A copy of a transformers model's submodule, such as its pooler; None if it has no pretrained weights."""
        if (auto_class, name) not in self._parts:
            model, missing = self.load(auto_class)
            pretrained = not any(key.startswith(f"{name}.") for key in missing)
            self._parts[auto_class, name] = getattr(model, name) if pretrained else None
        return copy.deepcopy(self._parts[auto_class, name])

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """Turn any failure of transformers into a ConfigError."""
        try:
            with quiet_transformers():
                yield
        except (ConfigError, MemoryError):
            raise
        except Exception as error:
            raise ConfigError(
                f"input_module: cannot load {self.name!r} (revision {self.options.revision}). Give a Hugging Face "
                f"model name or a local folder. The loader said: {' '.join(str(error).split())[:400]}"
            ) from error


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence the progress bars of transformers, and its warnings about unused weights."""
    from transformers.utils import logging as hf_logging

    verbosity = restored(hf_logging.get_verbosity, hf_logging.set_verbosity, logging.ERROR)
    with verbosity, log_level(logging.getLogger("huggingface_hub"), logging.ERROR), progress_bars(hf_logging, False):
        yield
