"""Trains the recipe of embeddings.py in sentence-transformers, in a process that does not import nlpmt.

python benchmark/embeddings_peer.py RECIPE.json FOLDER
"""

import csv
import json
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmark.turns import Clock


def read(path: str | Path) -> tuple[list[str], list[int]]:
    """The texts, and the numbers of their classes."""
    with open(path, newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    numbers = {name: number for number, name in enumerate(sorted({row["category"] for row in rows}))}
    return [row["text"] for row in rows], [numbers[row["category"]] for row in rows]


def main(recipe_file: str, folder: str) -> None:
    """Leaves the vectors of the test texts in the folder."""
    import datasets
    import numpy as np
    import sentence_transformers as peer
    import torch
    import transformers
    from pytorch_metric_learning.losses import SupConLoss
    from pytorch_metric_learning.samplers import MPerClassSampler

    recipe, clock = json.loads(Path(recipe_file).read_text(encoding="utf-8")), Clock()
    on_gpu, size = recipe["cuda"] >= 0, recipe["batch_size"]
    model = peer.SentenceTransformer(recipe["model"], device="cuda" if on_gpu else "cpu")
    model.max_seq_length = min(model.max_seq_length or recipe["max_length"], recipe["max_length"])
    texts, labels = read(recipe["train"])
    sampler = MPerClassSampler(labels, recipe["examples_per_class"], size, size * recipe["max_steps"])

    class Loss(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model, self.loss = model, SupConLoss(recipe["temperature"])

        def forward(self, features: Any, labels: torch.Tensor) -> torch.Tensor:
            return self.loss(self.model(features[0])["sentence_embedding"], labels)

    class Turns(transformers.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if state.global_step % recipe["turn_steps"] == 0:
                if on_gpu:
                    torch.cuda.synchronize()
                clock.end_turn("training")

    def batches(*_: Any, **__: Any) -> Any:
        return torch.utils.data.BatchSampler([int(row) for row in sampler], size, drop_last=True)

    arguments = peer.SentenceTransformerTrainingArguments(
        folder,
        per_device_train_batch_size=size,
        batch_sampler=batches,
        max_steps=recipe["max_steps"],
        learning_rate=recipe["lr"],
        lr_scheduler_type="linear",
        warmup_steps=recipe["warmup_ratio"],
        weight_decay=recipe["weight_decay"],
        max_grad_norm=recipe["max_grad_norm"],
        seed=recipe["random_seed"],
        use_cpu=not on_gpu,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    train = datasets.Dataset.from_dict({"text": texts, "label": labels})
    peer.SentenceTransformerTrainer(model, arguments, train, loss=Loss(), callbacks=[Turns()]).train()
    np.save(Path(folder, "vectors.npy"), model.encode(read(recipe["val"])[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
