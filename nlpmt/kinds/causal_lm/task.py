"""The task, its declaration, and what the log and the report show of it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from nlpmt.batch import Batch, Outputs
from nlpmt.config.schema import run_key
from nlpmt.data import Example, Features, Tokenizer
from nlpmt.kinds.causal_lm.head import CausalLMHead, check_decoder, pretrained_head
from nlpmt.kinds.causal_lm.windows import Windows
from nlpmt.metrics import Line, Metric, ReportSection
from nlpmt.metrics.perplexity import TEXT_METRICS, perplexity
from nlpmt.model import Backbone, Head
from nlpmt.tasks import Declaration, Task, register_kind
from nlpmt.tasks.hf_export import ExportForm, probe_texts, require_head
from nlpmt.tasks.overview import Overview, Splits
from nlpmt.tasks.texts import check_texts

_CHARACTERS_KEPT = 300  # of a text, for the report


@dataclass(frozen=True)
class CausalLMDeclaration(Declaration):
    """One text, and how it is scored."""

    end_of_text: bool = run_key(
        False, "Also learns and scores the end-of-text token after each text.", shapes_weights=False
    )
    stride: int | None = run_key(
        None,
        "How many tokens each later window of a long text scores; by default, all that it holds.",
        low=1,
        shapes_weights=False,
    )

    shared_keys = ()
    usual_columns = {"text": Declaration.usual_columns["text"]}


class HardestTexts(ReportSection):
    """A text's error is its mean loss for a token."""

    error_is_confidence = False

    def error(self, line: Line) -> float:
        return -line["log_likelihood"] / line["tokens"] if line["tokens"] else 0.0

    def describe(self, line: Line) -> tuple[list[str], Any, Any]:
        return [line["text"][:_CHARACTERS_KEPT]], f"tokens: {line['tokens']:,}", f"perplexity {line['prediction']:,.1f}"


class WindowsOverview(Overview):
    has_classes = False
    task: "CausalLMTask"

    def facts(self, splits: Splits) -> Iterator[str]:
        rules, several = self.scored_with()["windows"], 0
        ending = f"and so is {rules['end']} after it" if rules["end"] else "and its end is not (end_of_text = 0)"
        yield f"Each text is read alone, behind {rules['start']}. Each of its tokens is scored once, {ending}."
        for split, data in splits.items():
            scored = data.ragged("scored")
            several += (long := int((scored.lengths > 1).sum()))
            counts = f"{int(scored.values.sum()):,} tokens in {len(scored.values):,} windows"
            yield f"{split}: {counts}. Texts of more than one window: {long:,} of {len(data):,}."
        if several:
            yield (
                f"A window holds {rules['length']:,} tokens (max_length), and each after a text's first scores its "
                f"last {rules['stride']:,} (stride). Perplexities compare only where both are equal."
            )
        if several and "train" in splits:
            yield "In training each window is an example, which is what batch_size counts."

    def scored_with(self) -> dict[str, Any]:
        vocabulary = self.task._vocabulary
        return {"windows": self.task._rules} | ({"vocabulary": vocabulary} if vocabulary else {})


@register_kind("causal_lm")
class CausalLMTask(Task):
    """Examples have `text` alone. One that does not fit becomes several windows, and each token is scored once.

    `out["nll"]` is each example's negative log-likelihood in nats, summed over its `out["tokens"]`. In training, a row
    of the batch is one window.
    """

    declared_with = CausalLMDeclaration
    report_section = HardestTexts()
    exportable = True
    metrics: Sequence[str] = ("perplexity",)
    end_of_text: bool
    """The tokenizer's `eos_token` is scored after each text."""
    stride: int | None
    """How many tokens each later window scores. None is all that it holds."""
    _overview = WindowsOverview
    _needs_training = False
    _independent_sequences = True
    _cannot_share = "it reads a text through windows of its own"
    _rules: Mapping[str, Any] = {}  # of the windows, with tokens by name, once the tokenizer is known
    _vocabulary = ""  # its hash, by which a report tells whether perplexities compare

    def has_gold(self, example: Example) -> bool:
        return True

    def check(self, example: Example, split: str) -> None:
        check_texts(example, split)
        if example.text_b is not None:
            example.fail("a causal language model reads one text, so text_b must be left out")

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        windows, texts = self._windows(tokenizer), [example.text for example in examples]
        features = list(map(windows.encode, tokenizer.ids(texts)))
        for text, own in zip(texts, features, strict=True):
            own.info = [sum(own.tensors["scored"]), len(text.split()) + len(windows.end), len(text.encode())]
        return features

    def _windows(self, tokenizer: Tokenizer) -> Windows:
        windows = Windows.of(self.name, tokenizer, self.stride, self.end_of_text)
        start, end = ("".join(tokenizer.stock.convert_ids_to_tokens(ids)) for ids in (windows.start, windows.end))
        self._rules = {"length": windows.length, "stride": windows.stride, "start": start, "end": end or None}
        return windows

    def _refuse_unfit_model(self, backbone: Backbone) -> None:
        check_decoder(self.name, backbone)
        self._vocabulary = backbone.vocabulary_digest
        self._windows(Tokenizer(backbone.tokenizer, self.options.inputs, backbone.max_length))

    def build_head(self, backbone: Backbone) -> Head:
        return pretrained_head(self.name, backbone)

    @classmethod
    def head_keys(cls) -> Collection[str]:
        return ()

    def export_form(self, head: Head, tokenizer: Tokenizer) -> ExportForm:
        def ask(model: Any, stock: Any, example: Example) -> Tensor:
            return model(stock(example.text, return_tensors="pt")["input_ids"]).logits[0]

        own, windows = require_head(head, CausalLMHead), self._windows(tokenizer)
        note = f"The run read each text behind {self._rules['start']}, which the tokenizer does not add."
        return ExportForm(
            "AutoModelForCausalLM",
            "text-generation",
            probe_texts(tokenizer),
            ask,
            tokenizer.stock.model_max_length,
            {"tie_word_embeddings": own.tied is not None},
            per_token=own.output,
            notes=[] if windows.prefix else [note],
        )

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        """A window in training gets its share of the text's words and bytes."""
        tokens, (totals, *sizes) = out["tokens"].tolist(), zip(*batch["info"], strict=True)
        shares = [own / total if total else 0 for own, total in zip(tokens, totals, strict=True)]
        words, size = ([share * count for share, count in zip(shares, own, strict=True)] for own in sizes)
        return {"nll": out["nll"].tolist(), "tokens": tokens, "words": words, "bytes": size}

    def available_metrics(self) -> Mapping[str, Metric]:
        return TEXT_METRICS

    def predict(self, out: Outputs, batch: Batch) -> list[dict[str, Any]]:
        rows = zip(out["nll"].tolist(), out["tokens"].tolist(), strict=True)
        return [{"prediction": perplexity(nll, n), "log_likelihood": 0 - nll, "tokens": n} for nll, n in rows]
