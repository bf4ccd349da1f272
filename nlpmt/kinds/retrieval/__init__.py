"""The `retrieval` kind: the best documents for a query."""

from nlpmt.kinds.retrieval.task import RetrievalTask
