"""Loads a pretrained model's config, tokenizer and, on request, weights from the Hugging Face hub or a folder."""

import copy
import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from nlpmt.config import EncoderOptions
from nlpmt.errors import ConfigError
from nlpmt.hashing import digest
from nlpmt.model import stock, vocabulary
from nlpmt.model.model_files import ModelFiles
from nlpmt.model.randomness import seeded
from nlpmt.process_state import log_level, progress_bars, restored

# These models' position ids start at pad_token_id + 1.
_POSITIONS_AFTER_PADDING = ("roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "data2vec-text", "mpnet")
_UNLIMITED = 1 << 20
_NO_TABLE = 1 << 62  # the vocabulary size of a model that hashes its ids, as CANINE does


class Backbone:
    """What heads and tokenisation need to know of the encoder. Constructing it loads no weights."""

    def __init__(self, options: EncoderOptions) -> None:
        import transformers

        self.options = options
        self.name = options.input_module
        self.linear_head = False  # true while building a head that was stored before it had a stock form
        self._parts: dict[tuple[str, str], Any] = {}
        if self.name.startswith(("/", ".", "~")) and not Path(self.name).is_dir():
            raise ConfigError(f"input_module: there is no folder {self.name}.")
        # Left unset, trust_remote_code makes transformers ask on the terminal.
        self._source = {"revision": options.revision, "trust_remote_code": options.trust_remote_code}
        with self._loading():
            self._pretrained_config = transformers.AutoConfig.from_pretrained(self.name, **self._source)
            self.config = copy.deepcopy(self._text_config())
            self.commit: str | None = self._commit()
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.name, **self._source)
        self._files = ModelFiles(self.name, self.commit)
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise ConfigError(f"input_module: {self.name} has no vocabulary. Save the tokenizer beside the model.")
        self._new_tokens = self._add_special_tokens() if options.special_tokens else {}
        if (options.transformers_max_layer or 0) > self.config.num_hidden_layers:
            raise ConfigError(
                f"transformers_max_layer = {options.transformers_max_layer}, but {self.name} has "
                f"{self.config.num_hidden_layers} layers."
            )

    def _text_config(self) -> Any:
        """The config itself, or in a composite one, such as a vision-language model's, that of its text model."""
        from transformers import MODEL_MAPPING

        whole = self._pretrained_config
        text = getattr(whole, "text_config", None)
        for config in (whole, text) if type(text) in MODEL_MAPPING else (whole,):
            if hasattr(config, "hidden_size") and hasattr(config, "num_hidden_layers"):
                return config
        raise ConfigError(
            f"input_module: {self.name} ({whole.model_type}) has no text model that transformers can build alone. "
            "Choose a text encoder or a language model."
        )

    def _add_special_tokens(self) -> dict[int, str]:
        if self.vocab_size == _NO_TABLE:
            raise ConfigError(f"special_tokens: {self.name} has no vocabulary to add to. Set special_tokens = none.")
        new = vocabulary.add_special_tokens(self.tokenizer, self.options.special_tokens, self.vocab_size)
        self.config.vocab_size = max(self.vocab_size, max(new, default=0) + 1)
        return new

    def _commit(self) -> str | None:
        from transformers.utils import cached_file

        if Path(self.name).is_dir():
            return None
        return Path(cached_file(self.name, "config.json", revision=self.options.revision)).parent.name

    @property
    def vocab_size(self) -> int:
        """The number of token ids that the model can embed. A tokenizer may have spare tokens beyond them."""
        return getattr(self.config, "vocab_size", _NO_TABLE)

    @property
    def _is_composite(self) -> bool:
        return type(self.config) is not type(self._pretrained_config)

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

    @cached_property
    def _generation_settings(self) -> dict[str, Any]:
        """What the model's generation_config.json sets. An older model has that in its config.json."""
        from transformers import GenerationConfig

        read = partial(GenerationConfig.from_pretrained, self.name, revision=self.options.revision)
        with self._loading():
            try:
                return read().to_diff_dict()
            except OSError:
                return read(config_file_name="config.json", _from_model_config=True).to_diff_dict()

    def load(self, auto_class: str = "AutoModel") -> tuple[Any, set[str]]:
        """A new transformers model in fp32, and the names of its tensors that the pretrained weights lack."""
        import transformers

        if self._is_composite and auto_class != "AutoModel":
            raise ConfigError(f"input_module: the text model of {self.name} has no head for {auto_class}.")
        with self._loading(), seeded(0):
            model, report = getattr(transformers, auto_class).from_pretrained(
                self.name,
                config=copy.deepcopy(self._pretrained_config),
                dtype=torch.float32,
                attn_implementation="eager",
                use_kernels=False,  # by default it swaps in kernels from the hub, if the package for that is there
                output_loading_info=True,
                # Only the layers below a classifier are borrowed, and a multiple-choice model's has another shape.
                ignore_mismatched_sizes=auto_class == "AutoModelForSequenceClassification",
                **self._source,
            )
            missing = set(report["missing_keys"])
            if self._is_composite:
                model, missing = self._text_model(model, missing)
            if self._new_tokens:
                vocabulary.add_embeddings(model, self._new_tokens)
        for parameter in model.parameters():
            parameter.data = parameter.data.clone()  # a memory map's alignment would change the rounding
        return model, missing

    def _text_model(self, whole: Any, missing: set[str]) -> tuple[Any, set[str]]:
        from transformers import MODEL_MAPPING

        for name, part in whole.named_modules():
            if type(part) is MODEL_MAPPING[type(self.config)]:
                return part, {key.removeprefix(f"{name}.") for key in missing if key.startswith(f"{name}.")}
        raise ConfigError(
            f"input_module: the text model of {self.name} cannot be taken out of {type(whole).__name__}. "
            "Choose a text encoder or a language model."
        )

    def save_description(self, folder: Path) -> None:
        """Write the config, the tokenizer and any code. These and a checkpoint are enough to rebuild the model."""
        from transformers.dynamic_module_utils import custom_object_save, get_class_from_dynamic_module

        self.config.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        if self.config.is_encoder_decoder:
            (folder / "generation_config.json").write_text(json.dumps(self._generation_settings, indent=2))
        for name in stock.own_classes(self.config) if self.options.trust_remote_code else ():
            if "--" in name:  # it is in another repository, where transformers will look for it again
                continue
            with self._loading(), suppress(ImportError):  # a head that the run does not use may need more packages
                cls = get_class_from_dynamic_module(name, self.name, revision=self.options.revision)
                custom_object_save(cls, folder)

    def save_weights(self, folder: Path) -> None:
        """Write the pretrained weights, as transformers does."""
        model, missing = self.load()
        with self._loading():
            model.save_pretrained(folder, state_dict={k: v for k, v in model.state_dict().items() if k not in missing})

    def pretrained_part(self, auto_class: str, name: str) -> Any:
        """A copy of a transformers model's submodule, such as its pooler; None if it has no pretrained weights."""
        if self._is_composite and auto_class != "AutoModel":
            return None
        if (auto_class, name) not in self._parts:
            model, missing = self.load(auto_class)
            pretrained = not any(key.startswith(f"{name}.") for key in missing)
            self._parts[auto_class, name] = getattr(model, name, None) if pretrained else None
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
            reason = " ".join(str(error).split())
            if "trust_remote_code" in reason and not self.options.trust_remote_code:
                raise ConfigError(
                    f"input_module: {self.name} needs Python code of its own. Read that code, and if you trust it, "
                    "set trust_remote_code = 1."
                ) from error
            if refused := re.search(r"for this kind of AutoModel: (AutoModelFor\w+)", reason):
                raise ConfigError(
                    f"input_module: transformers has no {refused[1]} for {self.name}, and a task's head needs it. "
                    "Choose another model."
                ) from error
            raise self._cannot_load(_sentencepiece_problem(reason) or f"The loader said: {reason[:400]}") from error

    def _cannot_load(self, reason: str) -> ConfigError:
        return ConfigError(
            f"input_module: cannot load {self.name!r} (revision {self.options.revision}). Give a Hugging Face "
            f"model name or a local folder. {reason}"
        )


def _sentencepiece_problem(reason: str) -> str | None:
    """When transformers cannot read a SentencePiece file, it tries tiktoken on it, and reports only that failure."""
    from transformers.utils import is_protobuf_available, is_sentencepiece_available

    if not re.search(r"(?i)tiktoken|sentencepiece|protobuf|\.model\b", reason):
        return None
    installed = {"sentencepiece": is_sentencepiece_available(), "protobuf": is_protobuf_available()}
    if absent := [package for package, found in installed.items() if not found]:
        return f"Its tokenizer needs {' and '.join(absent)}. Run: pip install {' '.join(absent)}"
    return f"If its tokenizer is a SentencePiece file, that file may be damaged. The loader said: {reason[:400]}"


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence the progress bars of transformers, and its warnings about unused weights."""
    from transformers.utils import logging as hf_logging

    verbosity = restored(hf_logging.get_verbosity, hf_logging.set_verbosity, logging.ERROR)
    with verbosity, log_level(logging.getLogger("huggingface_hub"), logging.ERROR), progress_bars(hf_logging, False):
        yield
