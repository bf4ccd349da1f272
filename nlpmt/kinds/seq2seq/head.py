"""The head of a `seq2seq` task: the loss of the references, and in evaluation the generated text."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from nlpmt.batch import Batch, HeadOutput, Ragged
from nlpmt.errors import ConfigError
from nlpmt.kinds.shared.token_loss import nll_by_example, token_nll
from nlpmt.model import Backbone, Encoded, Head
from nlpmt.model.decoder import Decoder

# Of a model's generation config, only these are used: which tokens begin and end a text, and which never stand in one.
TAKEN_SETTINGS = (
    *("decoder_start_token_id", "bos_token_id", "eos_token_id", "pad_token_id"),
    *("forced_bos_token_id", "forced_eos_token_id", "bad_words_ids", "suppress_tokens"),
)
HYPOTHESES_AT_ONCE = {"cpu": 64, "cuda": 512}  # it sets the shapes in generation, and so a run's bits


def generation_settings(backbone: Backbone) -> dict[str, Any]:
    found = {
        name: backbone._generation_settings.get(name, getattr(backbone.config, name, None)) for name in TAKEN_SETTINGS
    }
    if found["decoder_start_token_id"] is None:
        found["decoder_start_token_id"] = found["bos_token_id"]
    for name in ("decoder_start_token_id", "eos_token_id"):
        if found[name] is None:
            raise ConfigError(f"input_module: {backbone.name} cannot generate, since its config has no {name}.")
    return {name: value for name, value in found.items() if value is not None}


def end_ids(settings: dict[str, Any]) -> list[int]:
    return np.atleast_1d(settings["eos_token_id"]).tolist()


def position_limit(backbone: Backbone) -> int | None:
    """T5's positions are relative, and have no end."""
    return getattr(backbone.config, "max_position_embeddings", None)


class Seq2SeqHead(Head):
    """Generates only in evaluation mode and without gradients. The batch says how, as a task may borrow this head."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        settings = generation_settings(backbone)
        self.decoder, self.tokenizer = Decoder(backbone, settings), backbone.tokenizer
        self.end_ids, self.forces_end = end_ids(settings), "forced_eos_token_id" in settings
        self.positions = position_limit(backbone)
        self.own_tokens = backbone.options.special_tokens
        added = [number for number, token in self.tokenizer.added_tokens_decoder.items() if token.special]
        spare = range(len(self.tokenizer), backbone.vocab_size)
        kept = self.tokenizer.convert_tokens_to_ids(list(self.own_tokens))
        self.hidden_ids = {*self.tokenizer.all_special_ids, *added, *spare}.difference(kept)

    def tie(self, word_embeddings: torch.nn.Module) -> None:
        self.decoder.tie(word_embeddings)

    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        outputs = {} if self.training or torch.is_grad_enabled() else self._generated(encoded, batch)
        if "labels" not in batch:
            return HeadOutput(0.0, 0.0, outputs)
        labels, lengths = batch["labels"], batch["label_lengths"]
        hidden = self.decoder(encoded, Ragged(labels.values, lengths.values.cpu()), lengths.lengths.numpy())
        nll = token_nll(hidden, self.decoder.logits, labels.values)
        return HeadOutput(nll.sum(), len(nll), outputs | nll_by_example(labels.like(nll)))

    def token_limit(self, max_new_tokens: int) -> int:
        return min(max_new_tokens, self.positions or max_new_tokens)

    def text_of(self, tokenizer: Any, ids: list[int]) -> str:
        """As with `skip_special_tokens`, but those of the key `special_tokens` stay, as they do in the references."""
        return tokenizer.decode([number for number in ids if number not in self.hidden_ids])

    def _generated(self, encoded: Encoded, batch: Batch) -> dict[str, Any]:
        """Each example's text in UTF-8, and whether it was cut. Equal sources are generated once."""
        sources, first_rows = list(map(tuple, batch["input_ids"].to("cpu").tolist())), dict[tuple[int, ...], int]()
        for row, source in enumerate(sources):
            first_rows.setdefault(source, row)
        beams, limit = int(batch["beams"][0]), self.token_limit(int(batch["max_new_tokens"][0]))
        found = dict(zip(first_rows, self._generate(encoded, [*first_rows.values()], beams, limit), strict=True))
        texts, cut = zip(*(found[source] for source in sources), strict=True)
        in_bytes = torch.tensor(list(b"".join(texts)), dtype=torch.uint8)
        return {"text": Ragged(in_bytes, torch.tensor(list(map(len, texts)))), "cut": torch.tensor(cut)}

    def _generate(self, encoded: Encoded, rows: list[int], beams: int, limit: int) -> Iterator[tuple[bytes, bool]]:
        layout, padded = encoded.layout, encoded.padded()
        step = max(1, HYPOTHESES_AT_ONCE[layout.device.type] // beams)
        for some in np.split(np.array(rows), range(step, len(rows), step)):
            sources, mask = (whole[layout.tensor(some), : layout.lengths[some].max()] for whole in padded)
            for ids in self.decoder.generate(sources, mask, beams, limit).tolist():
                end = next((at for at, number in enumerate(ids) if number in self.end_ids), limit)
                yield self.text_of(self.tokenizer, ids[: end + 1]).encode(), end >= limit - self.forces_end
