"""Evaluates the tasks whose loss or outputs depend on the other examples of a split."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
import torch
from torch import nn

from nlpmt.batch import Batch, HeadOutput, Ragged, gather, take
from nlpmt.console import progress
from nlpmt.data.by_sequence import by_sequence
from nlpmt.data.dataset import Dataset
from nlpmt.hashing import child_keys
from nlpmt.model import MultiTaskModel
from nlpmt.model.head import has_loss_over_update
from nlpmt.parallel import Strategy
from nlpmt.tasks.base import Task
from nlpmt.tasks.vectors import PREFIX_LENGTHS, VECTORS, SplitVectors
from nlpmt.training import gradient_cache

_INPUTS = ("input_ids", "token_type_ids", PREFIX_LENGTHS)
Advance = Callable[..., None]
EmbeddedCorpora = dict[str, SplitVectors]
"""By the hash of their tokens. A caller keeps one for as long as the weights and the head stay the same."""


@dataclass
class WholeSplit:
    """Only the main process gets the outputs. All get the loss."""

    task: Task
    strategy: Strategy
    stretch_size: int
    run: Callable[[Batch, Advance], HeadOutput]  # the forward passes over a stretch of examples
    corpora: EmbeddedCorpora

    def evaluate(self, model: nn.Module, data: Dataset, positions: np.ndarray) -> HeadOutput | None:
        """None for a task whose examples can be evaluated a stretch at a time."""
        if self.task._compares_vectors:
            return self._compare(data, positions)
        if isinstance(model, MultiTaskModel) and has_loss_over_update(model.branch(self.task.head_name).head):
            return self._in_updates(model, data, positions) if data.summary.labelled else None
        return None

    def _compare(self, data: Dataset, positions: np.ndarray) -> HeadOutput:
        corpus = None
        if data.corpus:
            if (key := data.corpus.summary.digest + data.corpus.summary.encoding_digest) not in self.corpora:
                self.corpora.clear()
                self.corpora[key] = self._embed(
                    data.corpus, np.arange(len(data.corpus)), f"the corpus of {self.task.name}"
                )
            corpus = self.corpora[key]
        texts = self._embed(data, positions, self.task.name)
        return self._on_main(lambda: self.task._compare(texts, corpus, self.strategy.device))

    def _in_updates(self, model: MultiTaskModel, data: Dataset, positions: np.ndarray) -> HeadOutput:
        """For a loss over the whole update: the examples are dealt into updates by a fixed shuffle."""
        task = self.task
        with progress(f"Evaluating {task.name}", len(positions)) as advance:
            result = gather([self.run(stretch, advance) for stretch in self._stretches(data, positions)])
        order = np.argsort(child_keys(0, positions))
        update_size = task.options.batch_size * task.options.target_training.accumulation_steps

        def with_losses() -> HeadOutput:
            losses = [
                gradient_cache.loss_of(
                    model, task.head_name, take(result.outputs, rows), data.batch(positions[rows]), self.strategy.device
                )
                for rows in np.split(order, range(update_size, len(order), update_size))
            ]
            return gather([result, *losses])

        return self._on_main(with_losses)

    def _on_main(self, compute: Callable[[], HeadOutput]) -> HeadOutput:
        outputs: dict[str, object] = {}

        def loss() -> HeadOutput:
            with torch.no_grad():
                result = compute()
            outputs.update(result.outputs)
            return HeadOutput(float(result.loss_sum), float(result.loss_count), {})

        return self.strategy.on_main(loss)._replace(outputs=outputs)

    def _stretches(self, data: Dataset, positions: np.ndarray) -> Iterator[Batch]:
        return map(data.batch, np.split(positions, range(self.stretch_size, len(positions), self.stretch_size)))

    def _embed(self, data: Dataset, positions: np.ndarray, title: str) -> SplitVectors:
        """Each distinct sequence runs once, so that copies of a text tie exactly."""
        known: dict[bytes, int] = {}
        rows, counts, vectors = [], [], torch.empty(0)
        most = int(data.ragged("sequence_lengths").lengths.numpy()[positions].sum())
        with progress(f"Embedding {title}", most) as advance:
            for stretch in self._stretches(data, positions):
                sequences, first = _sequences_apart(stretch), len(known)
                own = np.array([known.setdefault(key, len(known)) for key in _keys(sequences)])
                distinct, places = np.unique(own, return_index=True)
                new = places[distinct >= first]
                found = self.run(take(sequences, new), advance).outputs[VECTORS].values if len(new) else None
                if found is not None and self.strategy.is_main:
                    # Joining parts would take the memory twice, and rows that stay unused are never paged in.
                    vectors = vectors if first else found.new_empty(most, found.shape[1])
                    vectors[first : len(known)] = found
                advance(len(own) - len(new), 0)
                rows.append(torch.from_numpy(own))
                counts.append(stretch["sequence_lengths"].lengths)
        return SplitVectors(data, positions, vectors[: len(known)], Ragged(torch.cat(rows), torch.cat(counts)))


def _sequences_apart(batch: Batch) -> Batch:
    """Each sequence as an example of its own, without labels."""
    return by_sequence(
        {name: batch[name] for name in (*_INPUTS, "sequence_lengths", "position", "idx") if name in batch}
    )


def _keys(sequences: Batch) -> Iterator[bytes]:
    columns = (sequences[name] for name in _INPUTS if name in sequences)
    for parts in zip(*columns, strict=True):
        yield blake2b(b"".join(part.numpy().tobytes() for part in parts), digest_size=16).digest()
