"""The loss of a `retrieval` task in training: InfoNCE, with all the documents of the update as negatives."""

import numpy as np
import torch
from torch import Tensor

from nlpmt.batch import Batch, Outputs, send
from nlpmt.kinds.retrieval.judgements import RELEVANT, pair_key
from nlpmt.kinds.shared.contrastive import summed_in_blocks
from nlpmt.kinds.shared.embedding import EmbeddingHead
from nlpmt.tasks.vectors import VECTORS

TEXT_KEYS = "text_keys"


class RetrievalHead(EmbeddingHead):
    """An example's sequences are its query, its document and its negatives."""

    def loss_over_update(self, out: Outputs, batch: Batch) -> tuple[Tensor, int]:
        vectors, counts, keys = self.comparable(out[VECTORS].values), out[VECTORS].lengths, batch[TEXT_KEYS].values
        starts = (counts.cumsum(0) - counts).numpy()
        others = np.delete(np.arange(len(vectors)), starts)
        distinct = others[np.sort(np.unique(keys.cpu().numpy()[others], return_index=True)[1])]
        queries, documents = (send(torch.from_numpy(rows), vectors.device) for rows in (starts, distinct))
        candidates, relevant = vectors[documents], batch[RELEVANT].values.unique()

        def loss_of(rows: Tensor) -> Tensor:
            asked = keys[rows, None]
            masked = _among(pair_key(asked, keys[documents]), relevant) | (asked == keys[documents])
            negatives = (vectors[rows] @ candidates.T).masked_fill(masked, -torch.inf)
            logits = torch.cat([(vectors[rows] * vectors[rows + 1]).sum(1, keepdim=True), negatives], 1)
            return -(logits / self.temperature).log_softmax(1)[:, 0].sum()

        return summed_in_blocks(loss_of, queries, len(documents)), len(queries)


def _among(keys: Tensor, ordered: Tensor) -> Tensor:
    return ordered[torch.searchsorted(ordered, keys).clamp(max=len(ordered) - 1)] == keys
