"""The `multiple_choice` kind: one of several options, each of which is read after the same context."""

import string
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nlpmt.batch import Batch, HeadOutput, Outputs, positions_within
from nlpmt.config.schema import run_key
from nlpmt.data import Column, Example, Features, Record, Tokenizer
from nlpmt.data.dataset import Dataset
from nlpmt.data.long_texts import leading_ids
from nlpmt.kinds.shared import sections
from nlpmt.metrics import Metric
from nlpmt.metrics.classes import ACCURACY
from nlpmt.model import SEQUENCE_KEYS, Backbone, Encoded, Head, ScorerHead, SequenceScorer
from nlpmt.model.stock import fine_tuned_for
from nlpmt.tasks import Declaration, Task, as_tuple, gold, label_ids, register_kind, spelling
from nlpmt.tasks.hf_export import ExportForm, pooling_config, probe_pairs, require_head
from nlpmt.tasks.overview import Constant, Overview, Splits
from nlpmt.tasks.texts import check_texts, with_labels


class Options(NamedTuple):
    """The texts of one example: each of `seconds` is paired with `context`, and begins with `lead`."""

    context: str
    lead: str
    seconds: Sequence[str]

    @classmethod
    def of(cls, example: Example) -> "Options":
        """The text as the context, and each choice after the question, if there is one."""
        lead = (example.text_b or "").rstrip()
        return cls(example.text, lead, [" ".join(filter(None, (lead, choice))) for choice in example.choices])


class MultipleChoiceHead(ScorerHead):
    reads_only_scorer = True

    def __init__(self, scorer: SequenceScorer) -> None:
        super().__init__(scorer)
        # The last bias moves all options alike. Its gradient is rounding noise, which Adam would follow at full speed.
        output = scorer.layers[-1]
        if isinstance(output, nn.Linear) and output.bias is not None:
            output.bias.requires_grad_(False)

    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        logits = encoded.by_example(self.scorer(encoded)[:, 0])
        if "labels" not in batch:
            return HeadOutput(0.0, 0.0, {"logits": logits})
        loss_sum = nn.functional.cross_entropy(logits.padded(float("-inf")), batch["labels"], reduction="sum")
        return HeadOutput(loss_sum, len(logits), {"logits": logits})


@dataclass(frozen=True)
class ChoiceDeclaration(Declaration):
    """The label is a position, a letter, or the right choice itself. `labels` says what the positions are called."""

    choices: Column | tuple[Column, ...] | None = run_key(
        None, "A column with a list of the options, or a column for each.", low=0
    )

    shared_keys = ("text_b", "label", "labels")
    usual_columns = {
        "text": ("text", "context", "question"),
        "label": ("label", "answer"),
        "choices": ("choices", "options"),
    }

    def optional_columns(self) -> Mapping[str, Sequence[str]]:
        return {"text_b": ("question",)} if self.text is None else {}

    def complete(self, example: Example, record: Record) -> None:
        if self.text is None and example.text_b is None and record.has("question"):
            example.text_b = None if self.column(record, "text") == "question" else record.text("question")
        if len(columns := as_tuple(self.choices)) > 1:
            choices = ["" if record.value(column) is None else record.text(column) for column in columns]
            while choices and not choices[-1].strip():
                choices.pop()
        else:
            listed = record.items(self.column(record, "choices"))
            choices = [str(choice) if isinstance(choice, int | float) else choice for choice in listed]
        example.choices = choices
        if (label := gold(record, self.column(record, "label"))) is not None:
            example.label = self._position(record, spelling(label), choices)

    def _position(self, record: Record, label: str, choices: Sequence[object]) -> int:
        numbers, letters = [str(number) for number in range(len(choices))], list(string.ascii_uppercase[: len(choices)])
        classes = record.class_names(self.column(record, "label"))
        if classes and all(name.isdecimal() for name in classes):  # they may count from 1
            numbers = sorted(classes, key=int)
        columns = as_tuple(self.choices) if classes and len(as_tuple(self.choices)) > 1 else ()
        ways: list[Sequence[object]] = [numbers] if label.isdecimal() else [letters, choices, columns]
        ways = [self.labels] if self.labels else ways
        positions = set()
        for names in ways:
            with suppress(ValueError):
                positions.update(label_ids([str(name) for name in names[: len(choices)]], [label]))
        if len(positions) == 1:
            return positions.pop()
        if positions:
            record.fail(
                f"the label {label!r} names one choice, and is the text of another. Say what the positions are called, "
                "as in labels = [A, B, C], or give a position from 0."
            )
        record.fail(
            f"the label {label!r} names none of the {len(choices)} choices. Give a position from 0, a letter or the "
            "choice's text, or say what the positions are called, as in labels = [1, 2, 3]."
        )


class ChoiceOverview(Overview):
    def counted(self, example: Example) -> Iterable[tuple[str, str]]:
        return [(str(example.label), example.where)]

    def shown_label(self, example: Example) -> str:
        return "" if example.label is None else f"{example.label}, which is {example.choices[example.label]!r}"

    def warnings(self, splits: Splits) -> Iterable[str]:
        counts = splits["train"].summary.label_counts if "train" in splits and self.task.declaration else {}
        if "0" not in counts and sum(counts.values()) >= 20:
            yield "the first choice is never the right one. If the file counts from 1, set labels = [1, 2, 3]."

    def constants(self, train: Dataset) -> Iterable[Constant]:
        position = int(Counter(train.summary.label_counts).most_common(1)[0][0])
        yield f"choice {position}", position

    def constant_outputs(self, prediction: int, batch: Batch) -> Outputs:
        choices = batch["sequence_lengths"]
        return {
            "logits": choices.like(torch.from_numpy(positions_within(choices.lengths.numpy()) == prediction).float())
        }


@register_kind("multiple_choice")
class MultipleChoiceTask(Task):
    """Examples have a context in `text`, any number of `choices`, and as label the right one's position, from 0.

    `text_b` may hold a question, which goes in front of every choice. `out["logits"]` is `Ragged`, with one score per
    choice.
    """

    declared_with = ChoiceDeclaration
    report_section = sections.Choices()
    exportable = True
    _overview = ChoiceOverview
    _yields_name = False
    _PROMISES = {**Task._PROMISES, "exportable": ["encode", "predict", "options_of"]}
    metrics: Sequence[str] = ("accuracy",)

    def check(self, example: Example, split: str) -> None:
        if isinstance(example.text_b, str) and not example.text_b.strip():
            example.text_b = None
        check_texts(example, split)
        choices = example.choices
        if not (isinstance(choices, list | tuple) and choices and all(isinstance(text, str) for text in choices)):
            example.fail(f"the choices must be a list of strings, not {choices!r}")
        if split == "train" and not all(text.strip() for text in choices):
            example.fail("a choice is empty")
        if example.label is not None:
            if (label := spelling(example.label)) not in map(str, range(len(choices))):
                example.fail(f"the label {label!r} must be the position of a choice, from 0 to {len(choices) - 1}")
            example.label = int(label)

    def holdout_group(self, example: Example) -> tuple[Any, ...] | None:
        return None if example.text_b is None else (example.text,)

    def options_of(self, example: Example) -> Options:
        """What the encoder reads. Prompts added here stay out of the prediction files."""
        return Options.of(example)

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Features]:
        features = encode_options([self.options_of(example) for example in examples], tokenizer)
        return with_labels(features, examples, lambda example: example.label)

    def build_head(self, backbone: Backbone) -> Head:
        return MultipleChoiceHead(SequenceScorer(backbone, self.options.head, 1))

    @classmethod
    def head_keys(cls) -> Collection[str]:
        return SEQUENCE_KEYS

    def _fits_stock_head(self, config: Any) -> bool:
        return fine_tuned_for(config) == "MultipleChoice"

    def export_form(self, head: Head, tokenizer: Tokenizer) -> ExportForm:
        require_head(head, MultipleChoiceHead)

        def ask(model: Any, stock: Any, example: Example) -> Tensor:
            inputs = stock([example.text] * len(example.choices), example.choices, padding=True, return_tensors="pt")
            return model(**{name: tensor[None] for name, tensor in inputs.items()}).logits[0]

        probes = [Example(text=pair.text, choices=[pair.text_b or "", "a"]) for pair in probe_pairs(tokenizer)]
        note = (
            "Pair the context with each choice, after the question and a space if there is one. Where an example does "
            "not fit, the run cuts its context alike for all choices."
        )
        limit, config = tokenizer.max_length, pooling_config(head)
        return ExportForm("AutoModelForMultipleChoice", None, probes, ask, limit, config, notes=[note])

    def tally(self, out: Outputs, batch: Batch) -> Mapping[str, Sequence[Any]]:
        return {"gold": batch["labels"].tolist(), "predicted": [int(scores.argmax()) for scores in out["logits"]]}

    def available_metrics(self) -> Mapping[str, Metric]:
        return {"accuracy": ACCURACY}

    def predict(self, out: Outputs, batch: Batch) -> list[dict[str, Any]]:
        return [
            {
                "prediction": int(scores.argmax()),
                "choice": example.choices[int(scores.argmax())],
                "probabilities": {str(i): share for i, share in enumerate(scores.softmax(0).tolist())},
            }
            for example, scores in zip(batch["examples"], out["logits"], strict=True)
        ]


def encode_options(examples: Sequence[Options], tokenizer: Tokenizer) -> list[Features]:
    """One sequence for each option. The context and the lead are cut once, to suit an example's longest option."""
    texts = list(dict.fromkeys(text for _, lead, seconds in examples for text in (lead, *seconds)))
    ids = dict(zip(texts, tokenizer.ids(texts), strict=True))
    texts = list(dict.fromkeys(example.context for example in examples))
    heads = dict(zip(texts, leading_ids(tokenizer, texts, tokenizer.max_length), strict=True))
    return [_sequences(heads[e.context], ids[e.lead], [ids[text] for text in e.seconds], tokenizer) for e in examples]


def _sequences(context: list[int], lead: list[int], seconds: Sequence[list[int]], tokenizer: Tokenizer) -> Features:
    # The lead's last token may merge with what follows it, and then belongs to the option.
    shared = len(list(takewhile(lambda column: len(set(column)) == 1, zip(lead, *seconds, strict=False))))
    options = [ids[shared:] for ids in seconds]
    lengths = (len(context), shared, max(map(len, options)))
    for_context, for_lead, for_option = (min(length, tokenizer.field_limit or length) for length in lengths)
    for_context, for_second = _share(tokenizer.room(2), for_context, for_lead + for_option)
    for_lead, for_option = _share(for_second, for_lead, for_option)
    sequences = [tokenizer.join(context[:for_context], lead[:for_lead] + ids[:for_option]) for ids in options]
    return Features(sequences, truncated=(for_context, for_lead, for_option) != lengths)


def _share(room: int, first: int, second: int) -> tuple[int, int]:
    """Two lengths that fit the room together. The longer gives way first, and an odd token goes to the second."""
    first = min(first, max(room // 2, room - second))
    return first, min(second, room - first)
