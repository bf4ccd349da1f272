"""The `masked_lm` kind: masked tokens of a text, predicted by the model's own language-model head."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from nlpmt.batch import Batch, HeadOutput, Outputs, Ragged
from nlpmt.console import log
from nlpmt.data import Example, Features, Tokenizer
from nlpmt.errors import ConfigError
from nlpmt.kinds.shared.lm_layers import lacks_weights, layers_above_base, tied_layer
from nlpmt.metrics import Metric
from nlpmt.metrics.perplexity import MASKED_LM_METRICS, perplexity
from nlpmt.model import Backbone, DropoutKeys, Encoded, Head
from nlpmt.tasks import Declaration, Task, register_kind
from nlpmt.tasks.hf_export import ExportForm, probe_texts, require_head
from nlpmt.tasks.texts import check_texts, longest_text

_MASKED, _REPLACED = 0.8, 0.1  # of the chosen tokens; the rest stay as they are


class MaskedLMHead(Head):
    """`layers` turns vectors into scores for the vocabulary; its submodule `tied` shares the word embeddings."""

    special_ids: Tensor
    ordinary_ids: Tensor

    def __init__(self, layers: nn.Module, tied: str | None, tokenizer: Any, rate: float, vocab_size: int) -> None:
        super().__init__()
        self.layers, self.tied, self.rate = layers, tied, rate
        self.mask_id: int = tokenizer.mask_token_id
        added = [number for number, token in tokenizer.added_tokens_decoder.items() if token.special]
        special = torch.tensor([*tokenizer.all_special_ids, *added]).unique()
        every = torch.arange(min(len(tokenizer), vocab_size))
        self.register_buffer("special_ids", special, persistent=False)
        self.register_buffer("ordinary_ids", every[~torch.isin(every, special)], persistent=False)

    def tie(self, word_embeddings: nn.Module) -> None:
        if self.tied is not None:
            self.layers.get_submodule(self.tied).weight = word_embeddings.weight

    def prepare(self, batch: Batch, draws: DropoutKeys) -> Batch:
        tokens: Ragged = batch["input_ids"]
        ids = tokens.values
        chosen = (draws.uniform("mlm.chosen") < self.rate) & ~torch.isin(ids, self.special_ids)
        fate = draws.uniform("mlm.fate")
        others = self.ordinary_ids[(draws.uniform("mlm.other") * len(self.ordinary_ids)).long()]
        shown = torch.where(fate < _MASKED + _REPLACED, others, ids)
        shown = shown.masked_fill(fate < _MASKED, self.mask_id)
        hidden = tokens.like(torch.where(chosen, shown, ids))
        return {**batch, "input_ids": hidden, "labels": tokens, "chosen": tokens.like(chosen)}

    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        chosen: Ragged = batch["chosen"]
        places = chosen.values.nonzero()[:, 0]
        logits = self.layers(encoded.tokens.index_select(0, places)).float()
        losses = nn.functional.cross_entropy(logits, batch["labels"].values[places], reduction="none")
        rows = chosen.rows()[places]
        outputs = {
            "losses": losses.new_zeros(len(chosen)).index_add(0, rows, losses.detach()),
            "counts": rows.bincount(minlength=len(chosen)),
        }
        return HeadOutput(losses.sum(), len(places), outputs)


class TextDeclaration(Declaration):
    shared_keys = ()
    usual_columns = {"text": Declaration.usual_columns["text"]}


@register_kind("masked_lm")
class MaskedLMTask(Task):
    """Examples have `text` alone. One that does not fit becomes several sequences of about equal length.

    Training hides other tokens at every step, and evaluation always the same ones. `out["losses"]` is each example's
    loss, summed over its `out["counts"]` hidden tokens.
    """

    declared_with = TextDeclaration
    exportable = True
    _reads_whole_texts = True
    _yields_name = False
    metrics: Sequence[str] = ("perplexity",)
    mask_rate = 0.15
    """The share of the tokens that the head has to guess."""

    def has_gold(self, example: Example) -> bool:
        return True

    _cannot_share = "it hides tokens, which the others need to see"

    def check(self, example: Example, split: str) -> None:
        check_texts(example, split)
        if example.text_b is not None:
            example.fail("a masked language model reads one text, so text_b must be left out")

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        self._need_mask_token(tokenizer.stock, tokenizer.spare_ids.start)
        room, features = longest_text(tokenizer), []
        for ids in tokenizer.ids([example.text for example in examples]):
            parts = max(1, math.ceil(len(ids) / room))
            bounds = [len(ids) * part // parts for part in range(parts + 1)]
            features.append(Features([tokenizer.join(ids[start:end]) for start, end in pairwise(bounds)]))
        return features

    def build_head(self, backbone: Backbone) -> Head:
        self._need_mask_token(backbone.tokenizer, backbone.vocab_size)
        if (mode := backbone.options.transformers_output_mode) in ("only", "cat"):
            raise ConfigError(f"{self.name} reads the encoder's layers, so transformers_output_mode cannot be {mode}.")
        model, untrained = backbone.load("AutoModelForMaskedLM")
        layers = _layers_above_encoder(model, backbone)
        if lacks_weights(layers, untrained):
            log.warning("%s: %s has no pretrained language-model head, so a new one is made.", self.name, backbone.name)
        return MaskedLMHead(layers, tied_layer(layers, model), backbone.tokenizer, self.mask_rate, backbone.vocab_size)

    def _need_mask_token(self, stock: Any, vocab_size: int) -> None:
        if stock.mask_token_id is None:
            raise ConfigError(
                f"{self.name} is a masked_lm task, but {stock.name_or_path} has no mask token. Set input_module to a "
                "masked language model, such as BERT or RoBERTa."
            )
        if stock.mask_token_id >= vocab_size:
            raise ConfigError(
                f"{self.name} is a masked_lm task, but {stock.name_or_path} has no embedding for its mask token. Set "
                f'special_tokens = ["{stock.mask_token}"] to train one, or choose another input_module.'
            )

    @classmethod
    def head_keys(cls) -> Collection[str]:
        return ()

    def _fits_stock_head(self, config: Any) -> bool:
        return all(name.endswith(("ForMaskedLM", "ForPreTraining")) for name in config.architectures or ())

    def export_form(self, head: Head, tokenizer: Tokenizer) -> ExportForm:
        def ask(model: Any, stock: Any, example: Example) -> Tensor:
            return model(**stock(example.text, return_tensors="pt")).logits[0]

        probes, layers = probe_texts(tokenizer), require_head(head, MaskedLMHead).layers
        return ExportForm("AutoModelForMaskedLM", "fill-mask", probes, ask, tokenizer.max_length, per_token=layers)

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        return {"losses": out["losses"].tolist(), "counts": out["counts"].tolist()}

    def available_metrics(self) -> Mapping[str, Metric]:
        return MASKED_LM_METRICS

    def predict(self, out: Outputs, batch: Batch) -> list[dict[str, Any]]:
        rows = zip(out["losses"].tolist(), out["counts"].tolist(), strict=True)
        return [{"prediction": perplexity(loss, count), "masked_tokens": count} for loss, count in rows]


def _layers_above_encoder(model: Any, backbone: Backbone) -> nn.Sequential:
    """The stock model's other layers in a chain, which is tried against the model itself."""
    layers = layers_above_base(model)
    probe = torch.tensor([backbone.tokenizer("a b")["input_ids"]])
    with torch.no_grad():
        try:
            same = torch.allclose(layers(model.base_model(probe)[0]), model(probe).logits, atol=1e-4)
        except (TypeError, RuntimeError):
            same = False
    if not same:
        raise ConfigError(
            f"input_module: the language-model head of {backbone.name} cannot be run apart from its encoder. "
            "Choose another model for masked_lm tasks, such as BERT or RoBERTa."
        )
    return layers
