"""The keys of a `seq2seq` task, and the parser of its sources and references."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from nlpmt.config.schema import run_key
from nlpmt.data import Example, Record
from nlpmt.errors import BadRow
from nlpmt.tasks import Declaration
from nlpmt.tasks.declaration import label_columns


@dataclass(frozen=True)
class Seq2SeqDeclaration(Declaration):
    """The references stand in one column or in several. A table's cell is one text, even if it looks like a list."""

    prefix: str | None = run_key(None, 'Stands before every source, as `"summarize: "` does for T5.')
    beams: int = run_key(1, "The width of the beam search; 1 is greedy.", low=1, shapes_weights=False)
    max_new_tokens: int = run_key(128, "The most tokens of a generated text.", low=1, shapes_weights=False)
    bleu_tokenizer: Literal["13a", "intl", "zh", "char"] | None = run_key(
        "13a", "How sacrebleu cuts texts into words for `bleu`; none cuts at spaces.", shapes_weights=False
    )

    shared_keys = ("label",)
    usual_columns = {"text": ("source", "text", "input"), "label": ("target", "label", "output", "reference")}

    def check(self, task: str) -> None:
        """Several label columns are allowed."""

    def complete(self, example: Example, record: Record) -> None:
        found: list[object] = []
        columns = label_columns(self, record)
        for column in filter(record.has, columns):
            found += value if isinstance(value := record.value(column), list) else [record.text(column)]
        example.label = [own for own in found if own is not None and str(own).strip()] or None
        for column in columns if example.label else ():
            with suppress(BadRow):  # one record may lack a reference, but a header that lacks its column is an error
                record.value(column)
