"""Base classes of the kinds that turn each text into one vector."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from nlpmt.batch import Batch, HeadOutput
from nlpmt.config.schema import run_key
from nlpmt.data import Features, Tokenizer
from nlpmt.data.long_texts import leading_ids
from nlpmt.model import Backbone, Encoded, Head
from nlpmt.tasks import Declaration, Task
from nlpmt.tasks.vectors import VECTORS

Role = Literal["query", "document"]


@dataclass(frozen=True)
class EmbeddingDeclaration(Declaration):
    temperature: float = run_key(0.05, "Divides the similarities in the loss.", above=0)
    query_prefix: str | None = run_key(
        None, "Stands before each query, or each text; none is the model's own prompt.", may_be_empty=True
    )


class EmbeddingHead(Head):
    """A subclass adds its `loss_over_update`."""

    def __init__(self, task: "EmbeddingTask", backbone: Backbone) -> None:
        super().__init__()
        self.temperature = task.temperature

    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        return HeadOutput(0.0, 0.0, {VECTORS: encoded.by_example(encoded.pool("mean").float())})


class EmbeddingTask(Task):
    """`out["vectors"]` is a `Ragged` with a vector for each text of an example."""

    temperature: float
    query_prefix: str | None
    document_prefix: str | None = None  # a key of the kinds that have documents
    _needs_training = False
    _embeds = True
    _cannot_share = "its loss compares the examples of an update with each other"

    @classmethod
    def head_keys(cls) -> Collection[str]:
        return ("pool_type",)

    def comparable(self, vectors: Tensor) -> Tensor:
        """The vectors in the form whose dot product is the model's similarity."""
        return nn.functional.normalize(vectors, dim=-1)

    def encode_apart(self, texts: Sequence[Sequence[tuple[Role, str]]], tokenizer: Tokenizer) -> list[Features]:
        """For each example's texts: a sequence for each, with the prefix of its role."""
        prefixes = {"query": self.query_prefix or "", "document": self.document_prefix or ""}
        flat = [prefixes[role] + text for own in texts for role, text in own]
        joined = map(tokenizer.fit_and_join, leading_ids(tokenizer, flat, tokenizer.max_length))
        pairs = ([next(joined) for _ in own] for own in texts)
        return [Features([sequence for sequence, _ in own], truncated=any(cut for _, cut in own)) for own in pairs]
