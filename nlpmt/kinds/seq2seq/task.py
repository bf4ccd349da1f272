"""The task of the `seq2seq` kind: its examples, their tokens, and the models that can do it."""

import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from nlpmt import extras
from nlpmt.batch import Batch, Outputs
from nlpmt.console import log
from nlpmt.data import Example, Features, Tokenizer
from nlpmt.data.readers import literals
from nlpmt.errors import ConfigError
from nlpmt.kinds.seq2seq import export
from nlpmt.kinds.seq2seq.declaration import Seq2SeqDeclaration
from nlpmt.kinds.seq2seq.head import TAKEN_SETTINGS, Seq2SeqHead, end_ids, generation_settings, position_limit
from nlpmt.kinds.seq2seq.overview import GeneratedTexts, Seq2SeqOverview
from nlpmt.metrics import Metric
from nlpmt.metrics.generation import GENERATION_METRICS, LIBRARY_OF, UNSPACED, text_columns
from nlpmt.metrics.perplexity import LANGUAGE_MODEL_METRICS
from nlpmt.model import Backbone, Head
from nlpmt.tasks import Task, register_kind
from nlpmt.tasks.hf_export import ExportForm, longest_input, require_head
from nlpmt.tasks.texts import check_texts, encode_texts

_BLEU_ORDER = 4


@register_kind("seq2seq")
class Seq2SeqTask(Task):
    """An example's `text` is the source, and its label the target text, or a list of several references.

    In training, each reference is an example. Elsewhere, the labelled examples with one source become one.

    `out["nll"]` is an example's loss, summed over the `out["tokens"]` of all its references. In evaluation,
    `out["text"]` holds the UTF-8 bytes of the generated text, and `out["cut"]` whether `max_new_tokens` ended it.
    """

    declared_with = Seq2SeqDeclaration
    report_section = GeneratedTexts()
    exportable = True
    _overview = Seq2SeqOverview
    _needs_training = False
    _cannot_share = "it scores all the rows of one source together"
    metrics: Sequence[str] = ("bleu", "chrf", "rouge_l", "em", "perplexity")
    prefix: str | None
    beams: int
    max_new_tokens: int
    bleu_tokenizer: str | None

    def check(self, example: Example, split: str) -> None:
        if example.text_b is not None:
            example.fail("a seq2seq task reads one text, so text_b must be left out")
        check_texts(example, split)
        if (label := example.label) is None:
            return
        references = list(label) if isinstance(label, list | tuple) else [label]
        if not (references and all(isinstance(own, str) and own.strip() for own in references)):
            example.fail(f"the label must be a text or a list of texts, none of them empty, and not {label!r}")
        example.label = references

    def holdout_group(self, example: Example) -> tuple[Any, ...]:
        return (example.text.strip(),)

    def _with_rows_joined(self, examples: Iterator[Example], trains: bool) -> Iterator[Example]:
        if trains:
            return (replace(example, label=[own]) for example in examples for own in example.label)
        gathered: dict[object, Example] = {}
        for position, example in enumerate(examples):
            key = position if example.label is None else self.holdout_group(example)
            if (first := gathered.get(key)) is None:
                gathered[key] = replace(example, label=example.label and list(example.label))
            else:
                first.label += example.label
        return iter(gathered.values())

    def cautions(self, sample: Iterable[Example]) -> Iterable[str]:
        targets = [target for example in sample for target in example.label]
        if listed := next(filter(_looks_listed, targets), None):
            yield f"the target {listed[:80]!r} is read as one text. Give several references a row or a column each."
        if not all(unicodedata.is_normalized("NFC", own) for own in targets):
            yield "some targets are not in Unicode's form NFC, which most models write, so right words may not match."
        if "bleu" not in self.reported_metrics() or self.bleu_tokenizer in ("zh", "char"):
            return
        if 2 * sum(map(bool, map(UNSPACED.search, targets))) > len(targets):
            yield "its targets have no spaces between words, so bleu says little. Set bleu_tokenizer = zh, or char."
        elif self.main_metric == "bleu" and 2 * sum(len(own.split()) < _BLEU_ORDER for own in targets) > len(targets):
            yield "most of its targets have under four words, so bleu can be 0 for right texts. Set val_metric = chrf."

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        sources = [replace(example, text=(self.prefix or "") + example.text) for example in examples]
        features, limit = encode_texts(sources, tokenizer), longest_input(tokenizer)
        for item, example in zip(features, examples, strict=True):
            item.tensors = {"beams": self.beams, "max_new_tokens": self.max_new_tokens}
            if example.label is not None:
                item.tensors |= self._targets(example, tokenizer, limit)
                item.truncated |= item.tensors["cut_targets"] > 0
        return features

    def _targets(self, example: Example, tokenizer: Tokenizer, limit: int) -> dict[str, Any]:
        """A target that is cut keeps its closing tokens, as with the tokenizer's own truncation."""
        stock = tokenizer.stock
        found = stock(text_target=example.label, return_special_tokens_mask=True, verbose=False)
        whole, kept = found["input_ids"], []
        for ids, special in zip(whole, found["special_tokens_mask"], strict=True):
            closing = len(ids) - bytes(special).rfind(0) - 1
            kept.append(ids if len(ids) <= limit else ids[: limit - closing] + ids[len(ids) - closing :])
        if not all(kept):
            example.fail("the tokenizer gives no token for a target")
        if (highest := max(map(max, kept))) in tokenizer.spare_ids:
            token = stock.convert_ids_to_tokens(highest)
            example.fail(f"the model has no embedding for {token!r}. Take it out, or list it in special_tokens")
        return {
            "labels": list(chain(*kept)),
            "label_lengths": list(map(len, kept)),
            "references": len(whole),
            "cut_targets": sum(len(ids) > limit for ids in whole),
            "long_targets": sum(len(ids) > self.max_new_tokens for ids in whole),
            "unknown_targets": sum(stock.unk_token_id in ids for ids in whole),
        }

    def _refuse_unfit_model(self, backbone: Backbone) -> None:
        if problem := _why_not(backbone):
            raise ConfigError(f"{self.name} is a seq2seq task, but {problem}")
        self._require_libraries()
        for warning in self._about_generation(backbone):
            log.warning("%s: %s", self.name, warning)

    def _require_libraries(self) -> None:
        for metric in filter(LIBRARY_OF.__contains__, self.reported_metrics()):
            extras.require(f"The metric {metric} of {self.name}", LIBRARY_OF[metric])

    def _about_generation(self, backbone: Backbone) -> Iterator[str]:
        name, own = backbone.name, backbone._generation_settings
        bookkeeping = (
            *TAKEN_SETTINGS,
            "transformers_version",
            "use_cache",
            "output_attentions",
            "output_hidden_states",
        )
        used = {"num_beams": self.beams, "max_new_tokens": self.max_new_tokens}
        ignored = [key for key in own if key not in bookkeeping and key[0] != "_" and own[key] != used.get(key)]
        if ignored:
            settings = ", ".join(f"{key} = {own[key]}" for key in ignored)
            yield f"its own beams and max_new_tokens apply, and not these generation settings of {name}: {settings}."
        if (positions := position_limit(backbone)) and positions < self.max_new_tokens:
            yield f"a generated text ends after {positions} tokens, since {name} has no more positions."
        if backbone.tokenizer(text_target="a")["input_ids"][-1] not in end_ids(generation_settings(backbone)):
            yield f"the tokenizer of {name} does not end a text with its eos_token_id, so it will not learn to stop."

    def build_head(self, backbone: Backbone) -> Head:
        return Seq2SeqHead(backbone)

    @classmethod
    def head_keys(cls) -> Collection[str]:
        return ()

    def export_form(self, head: Head, tokenizer: Tokenizer) -> ExportForm:
        own = require_head(head, Seq2SeqHead)
        return export.form_of(own, tokenizer, self.prefix or "", self.beams, self.max_new_tokens)

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        columns = {name: out[name].tolist() for name in ("nll", "tokens", "cut") if name in out}
        if "text" not in out:
            return columns
        self._require_libraries()  # a stored run may be scored where it was not trained
        rows = zip(self.predict(out, batch), batch["examples"], strict=True)
        texts = [(line["prediction"], example.label) for line, example in rows]
        return columns | text_columns(texts, self.reported_metrics(), self.bleu_tokenizer or "none")

    def available_metrics(self) -> Mapping[str, Metric]:
        return GENERATION_METRICS | LANGUAGE_MODEL_METRICS

    def predict(self, out: Outputs, batch: Batch) -> list[dict[str, Any]]:
        rows = zip(out["text"].tolist(), out["cut"].tolist(), strict=True)
        return [{"prediction": bytes(text).decode(), "cut": cut} for text, cut in rows]


def _looks_listed(target: str) -> bool:
    items = literals.decoded(target)
    return isinstance(items, list) and bool(items) and all(isinstance(item, str) for item in items)


def _why_not(backbone: Backbone) -> str | None:
    from transformers import MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING

    config, options, other = backbone.config, backbone.options, "Choose an encoder-decoder model, such as T5 or BART."
    if not config.is_encoder_decoder or any(name.endswith("EncoderModel") for name in config.architectures or ()):
        return f"{backbone.name} ({config.model_type}) does not have both an encoder and a decoder. {other}"
    if type(config) not in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
        return f"AutoModelForSeq2SeqLM has no model for {backbone.name} ({config.model_type}). {other}"
    if hasattr(backbone.tokenizer, "src_lang"):
        return f"{backbone.name} needs the codes of a source and a target language, which no key gives. {other}"
    if options.transformers_output_mode not in ("none", "top"):
        return "its decoder reads the top layer. Set transformers_output_mode = none."
    if backbone.top_layer < config.num_hidden_layers:
        return "its decoder reads the top layer. Set transformers_max_layer = none."
    return None
