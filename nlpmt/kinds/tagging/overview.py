"""What a tagging task tells of its data: the tag scheme, and the tags that training lacks."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from nlpmt.batch import Batch, Outputs
from nlpmt.data import Example
from nlpmt.data.dataset import Dataset
from nlpmt.data.example import word_place
from nlpmt.kinds.shared.overviews import NamedLabels, named_counts, one_hot
from nlpmt.metrics import Tally
from nlpmt.metrics.classes import PerClass
from nlpmt.metrics.tag_schemes import TagScheme
from nlpmt.metrics.tags import per_tag
from nlpmt.tasks.overview import EMPTY, Constant, Splits
from nlpmt.tasks.preparation import sample_of

ENTITY_METRICS = ("f1", "precision", "recall", "entity_macro_f1", "strict_f1")
_WORDS_SHOWN, _MANY = 40, 10


class TagOverview(NamedLabels):
    markers = frozenset({"-1", "-100", "nan"})

    def __init__(self, task: Any) -> None:
        super().__init__(task)
        self.scheme = task._scheme

    def counted(self, example: Example) -> Iterable[tuple[str, str]]:
        tags = enumerate(self.task.labels_of(example))
        return ((tag or EMPTY, word_place(example, number)) for number, tag in tags)

    def shown_label(self, example: Example) -> str:
        pairs = islice(zip(example.text, example.label or (), strict=False), _WORDS_SHOWN)
        return " ".join(f"{word}/{tag or ''}" for word, tag in pairs) + " ..." * (len(example.text) > _WORDS_SHOWN)

    def _compounds(self, places: Mapping[str, str]) -> Iterable[str]:
        """A tag such as `Case=Nom|Number=Sing` is meant as one."""
        return ()

    def positive(self) -> str | None:
        return None if self.scheme else super().positive()

    def scored_with(self) -> dict[str, Any]:
        return {"tag_scheme": self.scheme.name(self.task.labels)} if self.scheme else super().scored_with()

    def facts(self, splits: Splits) -> Iterable[str]:
        if not self.scheme:
            yield "Tag scheme: none. Every score counts words."
            yield from super().facts(splits)
            return
        name = self.scheme.name(self.task.labels)
        name = "IOB1" if name == "BIO" and _opens_with_i(self.scheme, next(iter(splits.values()))) else name
        counting = ", ".join(metric for metric in self.task.reported_metrics() if metric in ENTITY_METRICS)
        where = ", with the marks behind the types" * self.scheme.behind
        yield f"Tag scheme: {name}{where}. Scores that count whole entities: {counting or 'none'}."

    def warnings(self, splits: Splits) -> Iterable[str]:
        yield from super().warnings(splits)
        labels, train = self.task.labels, splits.get("train")
        if train and self.scheme and EMPTY in train.summary.label_counts and "O" not in map(str.upper, labels):
            yield (
                "no word is tagged O, and those of missing_labels are not scored, so a false entity among them costs "
                "nothing. If they are outside any entity, tag them O."
            )
        if train and self.task.declaration and sum(train.summary.label_counts.values()) == len(train) >= _MANY:
            yield "every training sentence has one word. Check sentence_id, and the blank lines between sentences."
        if self.task.declaration and not self.scheme and not self.task.declaration.labels:
            if all(tag.removeprefix("-").isdecimal() for tag in labels):
                yield (
                    "the tags are whole numbers, so words are scored, and not entities. Entities need labels, with "
                    "the tags' names in order, as in labels = [O, B-PER, I-PER]."
                )
            elif train and self._commonest(train) in ("O", "0"):
                yield "the tags have no marks such as B- and I-, so words are scored, and not entities."

    def scoring_warnings(self, splits: Splits) -> Iterable[str]:
        for split in ("val", "test"):
            if split in splits:
                yield from self._about_unseen(split, splits)

    def _about_unseen(self, split: str, splits: Splits) -> Iterable[str]:
        found, counts = splits[split].summary, named_counts(splits[split])
        known = splits["train"].summary.label_counts if "train" in splits else set(self.task.labels)
        if unseen := [tag for tag in counts if tag not in known]:
            words, total = sum(counts[tag] for tag in unseen), counts.total()
            yield (
                f"{words:,} of {total:,} {split} words have a tag that training lacks, and count as wrong. Unseen "
                f"tags: {len(unseen):,}, of which the first is {unseen[0]!r} at {found.label_places[unseen[0]]}."
            )

    def _commonest(self, train: Dataset) -> str:
        return named_counts(train).most_common(1)[0][0]

    def constants(self, train: Dataset) -> Iterable[Constant]:
        yield repr(tag := self._commonest(train)), self.task.labels.index(tag)

    def constant_outputs(self, prediction: int, batch: Batch) -> Outputs:
        words = batch["labels"]
        return {"logits": words.like(one_hot(prediction, len(self.task.labels), len(words.values)))}

    def per_class(self, tally: Tally, scored: Dataset) -> PerClass:
        return per_tag(self.task.labels, tally)


def _opens_with_i(scheme: TagScheme, data: Dataset) -> bool:
    sentences = ([tag or "O" for tag in example.label or ()] for example in sample_of(data))
    marks = [(scheme.split(tags[start]) or "o")[0] for tags in sentences for start, _, _ in scheme.entities(tags)]
    return 2 * marks.count("i") > len(marks)
