"""Multiple-choice benchmarks of common sense. One reader serves a task's original files and jiant 2's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nlpmt.benchmarks.layouts import CSV, jiant2, layout, own_id
from nlpmt.data import Example, Record
from nlpmt.kinds.multiple_choice import MultipleChoiceTask, Options
from nlpmt.tasks import FileSet, gold, label_ids, register_task, spelling


def _position(record: Record, column: str, keys: Sequence[str]) -> int | None:
    """The gold choice, where the file names the choices by `keys`."""
    key = gold(record, column)
    if key is None or spelling(key) == "-1":
        return None
    try:
        return label_ids(keys, [key])[0]
    except ValueError:
        record.fail(f"{column} is {key!r}, and must be one of {', '.join(keys)}.")


@dataclass(frozen=True)
class _Question:
    """A context, a question, a column for each choice, and the right one's position in `label`."""

    context: str
    question: str
    choices: Sequence[str]

    def __call__(self, record: Record) -> Iterator[Example]:
        texts = record.text(self.context), record.text(self.question)
        yield Example(own_id(record, "id"), *texts, gold(record, "label"), [record.text(at) for at in self.choices])


def _commonsenseqa(record: Record) -> Iterator[Example]:
    if isinstance(record.value("question"), str):
        stem, texts = record.text("question"), record.items("choices.text")
        keys = list(map(str, record.items("choices.label"))) if record.has("choices.label") else list("ABCDE")
    else:
        stem, choices = record.text("question.stem"), record.children("question.choices")
        keys, texts = [choice.text("label") for choice in choices], [choice.text("text") for choice in choices]
    if len(set(keys)) != len(keys) or len(keys) != len(texts):
        record.fail(f"there are {len(texts)} choices, under the letters {', '.join(keys)}. Each needs its own.")
    ordered = [texts[keys.index(key)] for key in sorted(keys)]
    yield Example(own_id(record, "id"), stem, label=_position(record, "answerKey", sorted(keys)), choices=ordered)


def _commonsenseqa_files(suffix: str = "") -> FileSet:
    train, val, test = f"train_rand_split{suffix}", f"dev_rand_split{suffix}", "test_rand_split_no_answers"
    return layout("CommonsenseQA/{}.jsonl", _commonsenseqa, train=train, val=val, test=test)


@register_task("commonsenseqa")
class CommonsenseQa(MultipleChoiceTask):
    file_sets = [_commonsenseqa_files(), jiant2("commonsenseqa", _commonsenseqa)]

    def options_of(self, example: Example) -> Options:
        return Options(f"Q:{example.text}", "", [f"A:{choice}" for choice in example.choices])


@register_task("commonsenseqa-easy")
class CommonsenseQaEasy(CommonsenseQa):
    file_sets = [_commonsenseqa_files("_EASY")]


@register_task("cosmosqa")
class CosmosQa(MultipleChoiceTask):
    _ROW = _Question("context", "question", [f"answer{number}" for number in range(4)])
    file_sets = [layout("cosmosqa/{}.csv", _ROW, CSV, val="valid", test="test_no_label"), jiant2("cosmosqa", _ROW)]


def _hellaswag(record: Record) -> Iterator[Example]:
    texts = record.text("ctx_a"), record.text("ctx_b")
    yield Example(own_id(record, "ind"), *texts, gold(record, "label"), record.items("endings"))


@register_task("hellaswag")
class HellaSwag(MultipleChoiceTask):
    file_sets = [layout("HellaSwag/hellaswag_{}.jsonl", _hellaswag), jiant2("hellaswag", _hellaswag)]


def _socialiqa(record: Record) -> Iterator[Example]:
    label = _position(record, "correct", "ABC") if record.has("correct") else _position(record, "label", "123")
    choices = [record.text(f"answer{letter}") for letter in "ABC"]
    yield Example(text=record.text("context"), text_b=record.text("question"), label=label, choices=choices)


@register_task("socialiqa")
class SocialIqa(MultipleChoiceTask):
    file_sets = [
        layout("SocialIQA/socialIQa_v1.4_{}.jsonl", _socialiqa, train="trn", val="dev", test="tst"),
        jiant2("socialiqa", _socialiqa),
    ]


@register_task("swag")
class Swag(MultipleChoiceTask):
    file_sets = [layout("SWAG/{}.csv", _Question("sent1", "sent2", [f"ending{number}" for number in range(4)]), CSV)]
