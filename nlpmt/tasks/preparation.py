"""Tokenises a task's splits, or finds them in the cache."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

from nlpmt.config.keys import shared_value
from nlpmt.console import READERS, log, progress, readers_warnings
from nlpmt.data import Example, Features, Tokenizer
from nlpmt.data.cache import Cache
from nlpmt.data.dataset import CHUNK, Dataset, Summary, write_dataset
from nlpmt.data.long_texts import leading_ids
from nlpmt.errors import DataError
from nlpmt.hashing import digest
from nlpmt.model import Backbone
from nlpmt.tasks import conventions
from nlpmt.tasks.base import FROM_MODEL, Task, is_head, overview_of
from nlpmt.tasks.fingerprint import Fingerprint
from nlpmt.tasks.leaks import input_hash

_SKIPS_SHOWN = 20
_SAMPLED = 1000


class TaskData:
    """A task with its splits, each prepared when it is first asked for."""

    def __init__(
        self,
        task: Task,
        backbone: Backbone,
        cache_dir: Path,
        surveyed: dict[str, Any] | None = None,
        fingerprint: Fingerprint | None = None,
        withheld: Collection[str] = (),
        adapt: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
    ) -> None:
        """`surveyed` is what a checkpoint knows of the training data, which then need not be there.

        `withheld` holds the `where` of the rows that must not be trained on. `adapt` fits the survey to a kept head.
        """
        task._refuse_unfit_model(backbone)
        self.task, self.withheld = task, withheld
        self.tokenizer = Tokenizer(backbone.tokenizer, task.options.inputs, backbone.max_length, backbone.vocab_size)
        self.splits: dict[str, Dataset] = {}
        self.labelled_parts: dict[str, Dataset] = {}  # of the splits that are partly labelled
        self.keys: list[str] = []  # of their cache entries
        self._cache = Cache(cache_dir)
        self._fingerprint = fingerprint or Fingerprint(task)
        found = settle_conventions(self._fingerprint, self._cache)
        if surveyed is None:
            task._keeps_labels = adapt is not None
            from_model = {FROM_MODEL: own} if (own := task._facts_of_model(backbone)) else {}
            surveyed = (adapt or dict)(from_model | self._survey(found))
        self.surveyed = found | surveyed
        adopt(task, self.surveyed)

    def __getitem__(self, split: str) -> Dataset:
        if split not in self.splits:
            withheld = self._withheld_digest() if split == "train" else None
            key = self._fingerprint.key(split, self.tokenizer.fingerprint, self.surveyed, withheld)
            data = self.splits[split] = self._dataset(key, lambda path: self._tokenise(split, path))
            self.keys.append(key)
            if split == "test" and 0 < data.summary.unlabelled < len(data):
                part = self._dataset(f"{key}-labelled", lambda path: self._tokenise(split, path, True))
                self.labelled_parts[split] = part
            self._report(split, data.summary)
            if split == "train":
                for caution in self.task.cautions(sample_of(data)):
                    log.warning("%s: %s", self.task.name, caution)
        return self.splits[split]

    def evaluated(self, split: str) -> Dataset:
        """The split. A kind that joins rows scores other examples than it trains on."""
        if split != "train" or type(self.task)._with_rows_joined is Task._with_rows_joined:
            return self[split]
        key = self._fingerprint.key(split, self.tokenizer.fingerprint, self.surveyed, self._withheld_digest(), "scored")
        return self._dataset(key, lambda path: self._tokenise(split, path, trains=False))

    def _dataset(self, key: str, build: Callable[[Path], Summary]) -> Dataset:
        data = self._cache.dataset(key, build)
        if corpus := self.corpus:  # with another, the same examples get other scores
            own, theirs, data.corpus = data.summary, corpus.summary, corpus
            own.digest = digest(own.digest, theirs.digest)
            own.encoding_digest = digest(own.encoding_digest, theirs.encoding_digest)
        return data

    @cached_property
    def corpus(self) -> Dataset | None:
        if (documents := self.task._searched_documents()) is None:
            return None

        def build(path: Path) -> Summary:
            files = [file.path for file in self.task.files("corpus")]
            with readers_warnings() as warnings, self._fingerprint.unchanged(files):
                summary = tokenise(self.task, self.tokenizer, documents, path, "corpus")
            return replace(summary, warnings=warnings)

        data = self._cache.dataset(self._fingerprint.corpus_key(self.tokenizer.fingerprint, self.surveyed), build)
        self._report("corpus", data.summary)
        return data

    def scored(self, split: str) -> Dataset:
        """The split, or of a partly labelled one the examples that have gold."""
        return self.labelled_parts.get(split) or self.evaluated(split)

    def provenance(self) -> dict[str, Any]:
        """For each prepared split, the hash of its examples; and that of each file that was read."""
        splits = {}
        for split, data in self.splits.items():
            found = data.summary
            counts = {"skipped_rows": len(found.skipped), "unlabelled": found.unlabelled, "withheld": found.withheld}
            splits[split] = {"examples": len(data), "truncated": found.truncated, "sha256": found.digest}
            splits[split] |= {name: own for name, own in (counts | {"division": found.division}).items() if own}
        corpus = {"corpus": {"examples": len(own), "truncated": own.summary.truncated}} if (own := self.corpus) else {}
        return {"splits": splits, "files": self._fingerprint.file_digests, **corpus}

    def _withheld_digest(self) -> str:
        return digest(sorted(self.withheld))

    def _trained_on(self, examples: Iterable[Example], left_out: list[Example]) -> Iterator[Example]:
        for example in examples:
            if example.where in self.withheld:
                left_out.append(example)
            else:
                yield example

    def _survey(self, found: Mapping[str, Any]) -> dict[str, Any]:
        task = self.task

        def survey() -> dict[str, Any]:
            with self._fingerprint.examples("train") as examples:
                if not task.labels and (self.withheld or shared_value(task.declaration, "folds")):
                    # All the examples of a label may be held out, and the head still needs a row for it.
                    whole = copy(task).survey(chain(task.checked_examples("train"), self._held_out()))
                    task.labels = tuple(whole.get("labels", ()))
                return task.survey(self._trained_on(examples, []))

        if not task.wants_survey():
            return {}
        if task._keeps_labels and not _has_training_data(task):
            return self._survey_of_val(found)
        key = self._fingerprint.key("train", found, self._withheld_digest(), task._keeps_labels)
        return self._cache.value(key, survey)

    def _survey_of_val(self, found: Mapping[str, Any]) -> dict[str, Any]:
        """A head that is scored as it stands needs no training file."""
        view = copy(self.task)
        view.file_sets = [{**files, "train": files["val"]} for files in view.file_sets if "val" in files]

        def survey() -> dict[str, Any]:
            with self._fingerprint.examples("val") as examples:
                return view.survey(examples)

        return self._cache.value(self._fingerprint.key("val", found, "survey"), survey)

    def _held_out(self) -> Iterable[Example]:
        return self.task.checked_examples("val") if shared_value(self.task.declaration, "folds") else ()

    def _tokenise(self, split: str, path: Path, only_labelled: bool = False, trains: bool = True) -> Summary:
        task, withheld, unlabelled = self.task, list[Example](), 0
        with readers_warnings() as warnings, self._fingerprint.examples(split) as examples:
            if split == "train":
                examples = self._trained_on(examples, withheld)
            elif only_labelled:
                examples = filter(task.has_gold, examples)
            elif split == "test" and task.declaration:
                unlabelled = sum(not task.has_gold(example) for example in task.checked_examples(split))
            examples = task._with_rows_joined(examples, trains and split == "train")
            summary = tokenise(task, self.tokenizer, examples, path, split, with_gold=not unlabelled)
        summary.skipped, summary.withheld, summary.warnings = task.skipped_rows, len(withheld), warnings
        summary.unlabelled = unlabelled or task._unlabelled_rows
        summary.division = task._division if split == "val" else ""
        if not summary.examples:
            raise DataError(f"The {split} split of {task.name} has no examples.{_why_empty(task, summary)}")
        return summary

    def _report(self, split: str, summary: Summary) -> None:
        for warning in summary.warnings:
            logging.getLogger(READERS).warning("%s", warning)
        name = f"{self.task.name} {split}"
        cut = f"{summary.truncated:,} truncated ({summary.truncated / summary.examples:.1%})"
        log.info("%s: %s examples, %s", name, f"{summary.examples:,}", cut if summary.truncated else "none truncated")
        if summary.skipped:
            more = len(summary.skipped) - _SKIPS_SHOWN
            shown = [*summary.skipped[:_SKIPS_SHOWN], *[f"and {more} more"] * (more > 0)]
            log.warning("%s: skipped %d malformed rows:\n  %s", name, len(summary.skipped), "\n  ".join(shown))


def _has_training_data(task: Task) -> bool:
    if task.declaration:
        return task.declaration.train is not None
    try:
        return not task.reads_file_sets or bool(task.files("train"))
    except DataError:
        return False


def _why_empty(task: Task, summary: Summary) -> str:
    if summary.withheld:
        return f" Other tasks hold out all its {summary.withheld:,} rows. Lower their val."
    if summary.unlabelled:
        remedy = "Label some, or list only the other heads" if is_head(task) else "Check missing_labels"
        return f" None of its {summary.unlabelled:,} rows has a label. {remedy}."
    return f" All {len(summary.skipped)} rows are malformed: {summary.skipped[0]}" if summary.skipped else ""


def settle_conventions(fingerprint: Fingerprint, cache: Cache) -> dict[str, Any]:
    """Make the task read all its files alike. Returns what a checkpoint keeps of that, as of a survey."""
    task = fingerprint.task
    if not (names := [file.path for file in conventions.tables_of(task)]):
        return {}

    def detect() -> dict[str, Any]:
        with fingerprint.unchanged(names):
            return conventions.detect(task)

    found = cache.value(fingerprint.name("conventions", list(map(fingerprint.of_file, names))), detect)
    setattr(task, conventions.ATTRIBUTE, found)
    return {conventions.ATTRIBUTE: found} if found else {}


def adopt(task: Task, surveyed: Mapping[str, Any]) -> None:
    """Give a task what its survey found."""
    for name, value in surveyed.items():
        setattr(task, name, tuple(value) if isinstance(value, list) else value)
    task.check_metrics()


def tokenise(
    task: Task, tokenizer: Tokenizer, examples: Iterator[Example], path: Path, title: str, with_gold: bool = True
) -> Summary:
    """Write checked examples to a file that `Dataset` opens. Without `with_gold`, the head gets no labels."""
    overview, labelled = overview_of(task), []
    counts, places = Counter[str](), dict[str, str]()
    limit = task.options.inputs.max_example_tokens if title == "train" and task._reads_whole_texts else None

    def encoded() -> Iterator[tuple[Sequence[Example], Sequence[Features]]]:
        with progress(f"Tokenising {task.name} {title}", None) as advance:
            while chunk := list(islice(examples, CHUNK)):
                labelled.append(with_gold and task.has_gold(chunk[0]))
                if limit:
                    _refuse_long_texts(chunk, tokenizer, limit)
                features = task.encode(chunk if with_gold else [replace(own, label=None) for own in chunk], tokenizer)
                if limit:
                    _refuse_long_examples(chunk, features, limit)
                if tokenizer.spare_ids:
                    _refuse_spare_tokens(chunk, features, tokenizer)
                for label, place in (pair for own in chunk if own.label is not None for pair in overview.counted(own)):
                    counts[label] += 1
                    places.setdefault(label, place)
                yield chunk, features
                advance(len(chunk), len(chunk))

    summary = write_dataset(path, encoded(), lambda example: input_hash(overview, example), is_head(task))
    summary.labelled, summary.label_counts, summary.label_places = any(labelled), dict(counts), places
    return summary


def _refuse_long_texts(examples: Sequence[Example], tokenizer: Tokenizer, limit: int) -> None:
    """Before a huge text is tokenised whole."""
    for example in examples:
        text = " ".join(map(str, example.text)) if isinstance(example.text, list) else str(example.text)
        if len(text) > limit and len(leading_ids(tokenizer, [text], limit)[0]) > limit:
            raise _too_long(example, f"over {limit:,}", limit)


def _refuse_long_examples(examples: Sequence[Example], features: Sequence[Features], limit: int) -> None:
    for example, own in zip(examples, features, strict=True):
        if (tokens := sum(len(sequence.ids) for sequence in own.sequences)) > limit and own.sequences[1:]:
            raise _too_long(example, f"{tokens:,}", limit)


def _too_long(example: Example, tokens: str, limit: int) -> DataError:
    return DataError(
        f"{example.where}: this example takes {tokens} tokens, which one training step would hold at once, whatever "
        f"max_length is. Split its text, or raise max_example_tokens from {limit} if there is memory for it."
    )


def _refuse_spare_tokens(examples: Sequence[Example], features: Sequence[Features], tokenizer: Tokenizer) -> None:
    for example, own in zip(examples, features, strict=True):
        if (highest := max(max(sequence.ids) for sequence in own.sequences)) in tokenizer.spare_ids:
            example.fail(
                f"the token {tokenizer.stock.convert_ids_to_tokens(highest)!r} has the id {highest}, and the model "
                f"has embeddings for only {tokenizer.spare_ids.start} tokens. Take it out of the text, list it in "
                "special_tokens to train one for it, or save the matching tokenizer beside the model"
            )


def sample_of(dataset: Dataset) -> Iterator[Example]:
    """A generator, so that nothing is read for a task that does not look."""
    yield from dataset.batch(range(0, len(dataset), 1 + len(dataset) // _SAMPLED))["examples"]
