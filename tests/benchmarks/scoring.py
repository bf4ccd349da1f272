"""Feeds a task the outputs of a model whose predictions the test chooses."""

import torch

from nlpmt.batch import Ragged


def outputs_and_batch(task, examples, predictions, rows=None):
    """For the given rows. A prediction is a class id, a choice's position or a number, or for record the margins."""
    rows = list(range(len(examples)) if rows is None else rows)
    examples, predictions = [examples[row] for row in rows], [predictions[row] for row in rows]
    batch = {"examples": examples, "idx": [example.idx for example in examples], "position": torch.tensor(rows)}
    lengths = torch.tensor([len(example.choices) for example in examples])
    if task.kind == "regression":
        return {"logits": torch.tensor(predictions).double()[:, None]}, batch
    if task.name == "record":
        logits = torch.tensor([[0.0, margin] for margins in predictions for margin in margins])
        return {"logits": Ragged(logits, lengths)}, batch
    if examples[0].label is not None:
        batch["labels"] = torch.tensor([gold_id(task, example) for example in examples])
    if task.kind == "multiple_choice":
        scores = [torch.eye(count)[chosen] for count, chosen in zip(lengths.tolist(), predictions, strict=True)]
        return {"logits": Ragged(torch.cat(scores), lengths)}, batch
    return {"logits": torch.eye(len(task.labels))[predictions]}, batch


def gold_id(task, example):
    return task.labels.index(example.label) if task.labels else example.label


def scores(task, examples, predictions, batches=None):
    for rows in batches or [None]:
        task.update_metrics(*outputs_and_batch(task, examples, predictions, rows))
    return task.get_metrics(reset=True)
