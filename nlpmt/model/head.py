"""The interface of a head."""

from torch import nn

from nlpmt.batch import Batch, HeadOutput
from nlpmt.model.encoded import Encoded
from nlpmt.model.randomness import DropoutKeys


class Head(nn.Module):
    """The part of the model that belongs to one task.

    A head runs in every replica, on a shard of at least one example, and so has no side effects. What it gives for an
    example must not depend on the other examples of the shard. Its `nn.Dropout` modules are keyed for it.
    """

    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        """Return the sum of the losses, the count that it is a sum over, and outputs with one row per example.

        `batch` holds tensors only, and has no `labels` when the split has none.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a forward(encoded, batch) method")

    def prepare(self, batch: Batch, draws: DropoutKeys) -> Batch:
        """Return the batch that the encoder and `forward` get. A head may hide tokens here, but keeps their number."""
        return batch

    def reads_only_first_tokens(self) -> bool:
        """True promises that `forward` calls only `encoded.pool("first")`, which saves most of the last layer."""
        return False

    def tie(self, word_embeddings: nn.Module) -> None:
        """Share weights with the encoder's word embeddings, if the head does so. Called once, before training."""
