"""Which of the models of transformers stands for a task's head, and how that model is asked the task's question."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor, nn

from nlpmt.data.example import Example
from nlpmt.data.tokenizer import Tokenizer
from nlpmt.kinds.classification import ClassificationHead, ClassificationTask
from nlpmt.kinds.extractive_qa import ExtractiveQAHead, ExtractiveQATask
from nlpmt.kinds.masked_lm import MaskedLMHead, MaskedLMTask
from nlpmt.kinds.multilabel import MultilabelHead, MultilabelTask
from nlpmt.kinds.multiple_choice import MultipleChoiceHead, MultipleChoiceTask
from nlpmt.kinds.regression import RegressionHead, RegressionTask
from nlpmt.kinds.tagging import TaggingHead, TaggingTask
from nlpmt.kinds.texts import longest_text
from nlpmt.model.head import Head
from nlpmt.tasks.base import Task
from nlpmt.tasks.inputs.fields import Fields

_WORDS = "The film was not bad , but Zoë's 12 unimpressed cats slept on it".split()  # noqa: SIM905
_SIZES = (1, 2, 3, 6, 15, 60)
_LONGEST_PROBE = 1024


class NotExportable(Exception):
    """No stock model predicts as the trained one does. The message is the reason."""


@dataclass(frozen=True)
class StockForm:
    auto_class: str
    pipeline: str | None
    probes: Sequence[Example]
    ask: Callable[[Any, Any, Example], Tensor]
    """From a stock model, its tokenizer and an example, to the example's row of the head's `logits`."""
    max_length: int
    config: Mapping[str, Any] = field(default_factory=dict)
    scale: float = 1.0  # of the last layer
    per_token: nn.Module | None = None
    """Where the head gives no `logits`: what makes them of the encoder's vectors."""
    notes: Sequence[str] = ()


def stock_form(task: Task, head: Head, tokenizer: Tokenizer) -> StockForm:
    kind, own_head, form = next((entry for entry in _FORMS if isinstance(task, entry[0])), (None, None, None))
    if kind is None or form is None:
        raise NotExportable(f"transformers has no model for {task.kind} tasks")
    if type(head) is not own_head:
        raise NotExportable(f"its head is a {type(head).__name__} of its own")
    for method in ("encode", "options_of", "predict"):
        if getattr(type(task), method, None) is not getattr(kind, method, None):
            raise NotExportable(f"the task has its own {method} method, which a folder of weights cannot hold")
    return form(task, head, tokenizer)


def probe_texts(tokenizer: Tokenizer) -> list[Example]:
    """Texts of several lengths, each of which fits one sequence."""
    room = longest_text(tokenizer)
    texts = ["a", *map(_text, _SIZES)]
    return [Example(text=text) for text, ids in zip(texts, tokenizer.ids(texts), strict=True) if len(ids) <= room]


def _text(size: int, skip: int = 0) -> str:
    return " ".join(islice(cycle(_WORDS), skip, skip + size))


def _pairs(tokenizer: Tokenizer) -> list[Example]:
    pairs = [("a", "b"), *((_text(size), _text(1 + size // 2, 4)) for size in _SIZES)]
    lengths = [tuple(map(len, tokenizer.ids(pair))) for pair in pairs]
    return [Example(None, *pair) for pair, own in zip(pairs, lengths, strict=True) if tokenizer.fit(*own) == own]


def _longest_input(tokenizer: Tokenizer) -> int:
    """Of one text, with its special tokens."""
    return len(tokenizer.join([0] * longest_text(tokenizer)).ids)


def _labels(names: Sequence[str]) -> dict[str, Any]:
    return {"id2label": dict(enumerate(names)), "label2id": {name: i for i, name in enumerate(names)}}


def _pooling(head: Any) -> dict[str, str]:
    """ModernBERT's config chooses how to pool."""
    return {"classifier_pooling": "mean" if getattr(head.scorer, "pool_type", None) == "mean" else "cls"}


def _sequence(task: Task, head: Any, tokenizer: Tokenizer, names: Sequence[str], problem: str) -> StockForm:
    def ask(model: Any, stock: Any, example: Example) -> Tensor:
        return model(**stock(example.text, example.text_b, truncation=True, return_tensors="pt")).logits[0]

    paired, limit, notes = Fields(task).paired, tokenizer.max_length, []
    probes = [*(() if paired else probe_texts(tokenizer)), *(() if paired is False else _pairs(tokenizer))]
    if paired is False:
        limit = _longest_input(tokenizer)
    elif tokenizer.field_limit and tokenizer.field_limit < tokenizer.room(1):
        notes.append(
            f"The run cuts each text to {tokenizer.field_limit} tokens (max_seq_len), which no tokenizer setting can "
            "express. Cut longer texts first, or they are read further than in the run."
        )
    if limit <= _LONGEST_PROBE and not notes:
        probes.append(Example(text=_text(limit), text_b=_text(limit + 5, 4) if paired else None))
    config = _labels(names) | _pooling(head) | {"problem_type": problem}
    auto_class, scale = "AutoModelForSequenceClassification", getattr(head, "scale", 1.0)
    return StockForm(auto_class, "text-classification", probes, ask, limit, config, scale, notes=notes)


def _classification(task: Task, head: Head, tokenizer: Tokenizer) -> StockForm:
    return _sequence(task, head, tokenizer, task.labels, "single_label_classification")


def _multilabel(task: Task, head: Head, tokenizer: Tokenizer) -> StockForm:
    return _sequence(task, head, tokenizer, task.labels, "multi_label_classification")


def _regression(task: Task, head: Head, tokenizer: Tokenizer) -> StockForm:
    return _sequence(task, head, tokenizer, [task.name], "regression")


def _tagging(task: Task, head: Head, tokenizer: Tokenizer) -> StockForm:
    def ask(model: Any, stock: Any, example: Example) -> Tensor:
        inputs = stock(" ".join(example.text), return_tensors="pt")
        starts = [sum(len(word) + 1 for word in example.text[:number]) for number in range(len(example.text))]
        return model(**inputs).logits[0, [inputs.char_to_token(start) for start in starts]]

    probes = [Example(text=example.text.split()) for example in probe_texts(tokenizer)]
    limit = _longest_input(tokenizer)
    note = f"A word's tag is that of its first sub-word. The run reads sentences over {limit} tokens in pieces."
    config = _labels(task.labels)
    return StockForm(
        "AutoModelForTokenClassification", "token-classification", probes, ask, limit, config, notes=[note]
    )


def _answers(task: Any, head: Head, tokenizer: Tokenizer) -> StockForm:
    question_first = task.asks_first(tokenizer)

    def ask(model: Any, stock: Any, example: Example) -> Tensor:
        texts = (example.text_b, example.text) if question_first else (example.text, example.text_b)
        found = model(**stock(*texts, return_tensors="pt"))
        return torch.stack([found.start_logits[0], found.end_logits[0]], dim=1).log_softmax(0)

    order = "question, passage" if question_first else "passage, question"
    notes = [f"Tokenise the pair as ({order}). The run reads a passage that does not fit through windows."]
    config, limit = _labels(["start", "end"]), tokenizer.max_length
    pipeline = "question-answering" if question_first else None
    return StockForm("AutoModelForQuestionAnswering", pipeline, _pairs(tokenizer), ask, limit, config, notes=notes)


def _choices(task: Task, head: Head, tokenizer: Tokenizer) -> StockForm:
    def ask(model: Any, stock: Any, example: Example) -> Tensor:
        inputs = stock([example.text] * len(example.choices), example.choices, padding=True, return_tensors="pt")
        return model(**{name: tensor[None] for name, tensor in inputs.items()}).logits[0]

    probes = [Example(text=pair.text, choices=[pair.text_b or "", "a"]) for pair in _pairs(tokenizer)]
    note = (
        "Pair the context with each choice, after the question and a space if there is one. Where an example does not "
        "fit, the run cuts its context alike for all choices."
    )
    return StockForm(
        "AutoModelForMultipleChoice", None, probes, ask, tokenizer.max_length, _pooling(head), notes=[note]
    )


def _masked(task: Task, head: Any, tokenizer: Tokenizer) -> StockForm:
    def ask(model: Any, stock: Any, example: Example) -> Tensor:
        return model(**stock(example.text, return_tensors="pt")).logits[0]

    probes, limit = probe_texts(tokenizer), tokenizer.max_length
    return StockForm("AutoModelForMaskedLM", "fill-mask", probes, ask, limit, per_token=head.layers)


_FORMS: Sequence[tuple[type[Task], type[Head], Callable[[Task, Head, Tokenizer], StockForm]]] = (
    (ClassificationTask, ClassificationHead, _classification),
    (MultilabelTask, MultilabelHead, _multilabel),
    (RegressionTask, RegressionHead, _regression),
    (TaggingTask, TaggingHead, _tagging),
    (ExtractiveQATask, ExtractiveQAHead, _answers),
    (MultipleChoiceTask, MultipleChoiceHead, _choices),
    (MaskedLMTask, MaskedLMHead, _masked),
)
