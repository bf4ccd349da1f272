"""CCGbank supertags (Hockenmaier and Steedman 2007), from the word-level files."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from nlpmt.benchmarks.layouts import BARE_TSV, layout
from nlpmt.data import Example, Record, read_table
from nlpmt.errors import DataError
from nlpmt.kinds.tagging import TaggingTask
from nlpmt.tasks import DataFile, gold, register_task


def _sentence(record: Record) -> Iterator[Example]:
    yield Example(text=record.text(0), label=gold(record, 1))


_SPLITS = layout("CCG/ccg.{}", _sentence, BARE_TSV, read_table, val="dev")
# It holds no examples, and is listed so that the cache notices a change in it.
_TAG_IDS = DataFile("CCG/tags_to_id.json", lambda record: (), read=lambda path, dialect: iter(()))


@register_task("ccg")
class Ccg(TaggingTask):
    """The tags are those of `tags_to_id.json` or, without that file, of the training split."""

    metrics = ("accuracy",)
    file_sets = [{**_SPLITS, "train": [*_SPLITS["train"], _TAG_IDS]}, _SPLITS]

    def survey(self, examples: Iterable[Example]) -> dict[str, Any]:
        if self.labels or _TAG_IDS not in self.files("train"):
            return super().survey(examples)
        path = self.data_dir / _TAG_IDS.path
        try:
            ids = json.loads(path.read_bytes())
            tags = sorted(ids, key=lambda tag: int(ids[tag]))
        except (ValueError, TypeError, RecursionError, OverflowError):
            raise DataError(f"{path} should be a JSON object that gives each tag's number.") from None
        counts = Counter(tag for example in examples for tag in example.label)
        if unknown := sorted(counts.keys() - set(tags)):
            raise DataError(f"{path} lacks the training tag {unknown[0]!r}. Add the tag, or remove the file.")
        return {"labels": tags, "label_counts": [counts[tag] for tag in tags]}
