"""Builds the random model on which `check_task` tries a task, so that it needs no download."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nlpmt.config import EncoderOptions
from nlpmt.data import Example
from nlpmt.errors import ConfigError
from nlpmt.model import Backbone
from nlpmt.tasks.base import Task

_TINY_MODELS: Mapping[str, dict[str, Any]] = {
    "BertForPreTraining": {"intermediate_size": 96, "initializer_range": 0.05},
    "GPT2LMHeadModel": {"n_inner": 96, "initializer_range": 0.05, "bos_token_id": 1, "eos_token_id": 1},
    "T5ForConditionalGeneration": {"d_kv": 24, "d_ff": 96, "num_decoder_layers": 2, "decoder_start_token_id": 0},
}


def tiny_backbone(folder: Path, task: Task, examples: Sequence[Example]) -> Backbone:
    """The first random model that the task accepts, with a vocabulary that is made from the examples."""
    import transformers

    for architecture, settings in _TINY_MODELS.items():
        cls = getattr(transformers, architecture)
        tokenizer = _byte_tokenizer(examples) if cls.can_generate() else _word_tokenizer(examples)
        sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": len(tokenizer)}
        cls(cls.config_class(**sizes | settings)).save_pretrained(folder / architecture)
        tokenizer.save_pretrained(folder / architecture)
        backbone = Backbone(EncoderOptions(input_module=str(folder / architecture)))
        with suppress(ConfigError):
            task._refuse_unfit_model(backbone)
            break
    return backbone


def _word_tokenizer(examples: Sequence[Example]) -> Any:
    """BERT's, with the words and characters of the inputs."""
    from tokenizers.pre_tokenizers import BertPreTokenizer
    from transformers import BertTokenizer

    text = " ".join(strings_in([[example.text, example.text_b, example.choices, example.meta] for example in examples]))
    words = sorted({word for word, _ in BertPreTokenizer().pre_tokenize_str(text)})
    letters = sorted(set("".join(words)) | {"a", "b"})
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces = dict.fromkeys([*special, *words, *letters, *(f"##{c}" for c in letters)])
    return BertTokenizer({piece: i for i, piece in enumerate(pieces)}, do_lower_case=False)


def _byte_tokenizer(examples: Sequence[Example]) -> Any:
    """One that gives any text back as it was, which a model needs to generate its targets."""
    from tokenizers import ByteLevelBPETokenizer
    from tokenizers.processors import TemplateProcessing
    from transformers import PreTrainedTokenizerFast

    core, texts = ByteLevelBPETokenizer(), strings_in([[example.text, example.label] for example in examples])
    core.train_from_iterator(texts, min_frequency=1, show_progress=False, special_tokens=["<pad>", "</s>"])
    core.post_processor = TemplateProcessing("$A </s>", "$A </s> $B </s>", [("</s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=core._tokenizer, pad_token="<pad>", eos_token="</s>")


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | Sequence):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from strings_in(item)
