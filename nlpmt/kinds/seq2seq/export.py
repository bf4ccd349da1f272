"""Exports a `seq2seq` task as a stock model, which must generate the same texts and give the same loss."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from nlpmt.batch import Outputs
from nlpmt.data import Example, Tokenizer
from nlpmt.kinds.seq2seq.head import Seq2SeqHead
from nlpmt.model.decoder import AUTO_CLASS
from nlpmt.tasks.hf_export import ExportForm, longest_input, probe_texts


def form_of(head: Seq2SeqHead, tokenizer: Tokenizer, prefix: str, beams: int, max_new_tokens: int) -> ExportForm:
    limit = longest_input(tokenizer)

    def assemble(encoder: Any) -> Any:
        model = head.decoder.with_encoder(encoder)
        model.generation_config.update(num_beams=beams, max_new_tokens=head.token_limit(max_new_tokens))
        model.config.prefix = prefix
        return model

    def ask(model: Any, stock: Any, example: Example) -> Tensor:
        tokens = stock(model.config.prefix + example.text, truncation=True, return_tensors="pt")
        inputs = {name: tokens[name] for name in ("input_ids", "attention_mask")}
        labels = stock(text_target=example.label, truncation=True, return_tensors="pt")["input_ids"]
        text = head.text_of(stock, model.generate(**inputs)[0, 1:].tolist())
        return torch.tensor([model(**inputs, labels=labels).loss.item(), *text.encode()])

    def rows(out: Outputs) -> list[Tensor]:
        losses = (out["nll"] / out["tokens"]).tolist()
        return [torch.tensor([loss, *text]) for loss, text in zip(losses, out["text"].tolist(), strict=True)]

    notes = ["Its generation_config holds the run's settings, so generate needs only the tokens."]
    notes += [f"Put {prefix!r} before every text. It is stored as config.prefix."] * bool(prefix)
    notes += ["skip_special_tokens also drops those of special_tokens, which the run keeps."] * bool(head.own_tokens)
    probes = [replace(example, label=[example.text]) for example in probe_texts(tokenizer)]
    return ExportForm(AUTO_CLASS, None, probes, ask, limit, notes=notes, _assemble=assemble, _rows=rows)
