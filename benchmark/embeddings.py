"""Compares metric learning with sentence-transformers, or measures the peak memory of retrieval.

    python benchmark/embeddings.py peer --data_dir data
    python benchmark/embeddings.py memory

`peer` trains one recipe on Banking77 in both libraries, which take short turns, and has pytorch-metric-learning score
both sets of test vectors. `memory` runs a random BERT-tiny on generated text, and needs no download.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
import torch

from benchmark import embeddings_peer, generated
from benchmark.common import MAIN, exit_status, hocon, markdown_table, publish, run_python
from benchmark.memory import BERT_TINY
from benchmark.turns import Command, in_turns
from nlpmt.config import EncoderOptions
from nlpmt.errors import DataError
from nlpmt.model import Backbone

OURS, PEER = "nlpmt", "sentence-transformers"
LOSS = {"examples_per_class": 4, "temperature": 0.05}
TRAINING = {"warmup_ratio": 0.1, "weight_decay": 0.01, "max_grad_norm": 1.0, "max_length": 256}
MOST_POINTS_LOWER, LEAST_SPEEDUP = 1.0, 1.5
QUERIES, QUERY_TOKENS = 300, 24


def commands(folder: Path, files: Mapping[str, Path], options: argparse.Namespace) -> dict[str, Command]:
    shared = TRAINING | {"max_steps": options.turns * options.turn_steps, "random_seed": options.seed}
    shared |= {key: getattr(options, key) for key in ("batch_size", "lr", "cuda")}
    recipe = {**shared, **LOSS, **files, "model": options.model, "turn_steps": options.turn_steps}
    (folder / "recipe.json").write_text(json.dumps(recipe, default=str), encoding="utf-8")
    settings = hocon(
        **shared,
        tasks={"banking": {"kind": "metric_learning", "label": "category", **files, **LOSS}},
        pretrain_tasks="banking",
        project_dir=folder,
        run_dir=folder / OURS,
        input_module=options.model,
        max_epochs=-1,
        val_interval=10**9,
        select="last",
        plugins=["benchmark.stopwatch"],
    )
    return {
        OURS: Command([MAIN, f"--overrides={settings}"], {"TURN_STEPS": str(options.turn_steps), "REPEATS": "1"}),
        PEER: Command([embeddings_peer.__file__, folder / "recipe.json", folder / PEER]),
    }


def recall_at_1(vectors: np.ndarray, labels: Sequence[int]) -> float:
    """Each text is a query against the others. The library calls this precision at 1."""
    from pytorch_metric_learning.distances import CosineSimilarity
    from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
    from pytorch_metric_learning.utils.inference import CustomKNN

    judge = AccuracyCalculator(["precision_at_1"], k=1, knn_func=CustomKNN(CosineSimilarity()))
    return judge.get_accuracy(torch.tensor(vectors, dtype=torch.float32), torch.tensor(labels))["precision_at_1"]


def verdict(recalls: Mapping[str, float], speeds: Mapping[str, float]) -> str:
    points, ratio = 100 * (recalls[OURS] - recalls[PEER]), speeds[OURS] / speeds[PEER]
    met = {True: "met", False: "missed"}
    return (
        f"Recall at 1 differs by {points:+.2f} points (the target, at most {MOST_POINTS_LOWER:g} lower, is "
        f"{met[points >= -MOST_POINTS_LOWER]}). {OURS} trains {ratio:.2f} times as fast (the target, "
        f"{LEAST_SPEEDUP:g}, is {met[ratio >= LEAST_SPEEDUP]})."
    )


def against_peer(folder: Path, options: argparse.Namespace) -> tuple[list[str], dict[str, Any]]:
    files = {split: options.data_dir / f"Banking77/{name}.csv" for split, name in (("train", "train"), ("val", "test"))}
    for path in (path for path in files.values() if not path.is_file()):
        raise DataError(f"There is no file {path}. Set --data_dir to the folder that holds Banking77.")
    seconds = {name: own["training"] for name, own in in_turns(commands(folder, files, options)).items()}
    lines = (folder / OURS / "predictions/banking_val.jsonl").read_bytes().splitlines()
    vectors = {
        OURS: np.array([json.loads(line)["prediction"] for line in lines]),
        PEER: np.load(folder / PEER / "vectors.npy"),
    }
    labels = embeddings_peer.read(files["val"])[1]
    recalls = {name: recall_at_1(own, labels) for name, own in vectors.items()}
    # The first turn holds the start-up.
    speeds = {
        name: len(own[1:]) * options.turn_steps * options.batch_size / sum(own[1:]) for name, own in seconds.items()
    }
    rows = [[name, f"{recalls[name]:.4f}", f"{speeds[name]:,.0f}"] for name in (OURS, PEER)]
    table = markdown_table(["Library", "Recall at 1", "Training examples per second"], rows)
    own_scores = _results(folder / OURS)["tasks"]["banking"]["val"]["metrics"]
    return [table, verdict(recalls, speeds)], {"recall_at_1": recalls, "seconds": seconds, "own_scores": own_scores}


def peak_memory(folder: Path, options: argparse.Namespace) -> tuple[list[str], dict[str, Any]]:
    sizes = BERT_TINY | {"max_position_embeddings": max(options.length, QUERY_TOKENS)}
    model, batch = generated.random_bert(folder / "model", **sizes), options.batch_size
    tokenizer = Backbone(EncoderOptions(input_module=model)).tokenizer

    def texts(tokens: int, count: int) -> list[str]:
        return [example.text for example in generated.examples(str(tokens), count, tokenizer)]

    def peak(name: str, files: Mapping[str, str], **settings: Any) -> int:
        places = hocon(data_dir=folder, project_dir=folder / name, run_dir=folder / name / "run", input_module=model)
        task = hocon(tasks={"search": {"kind": "retrieval", **files}}, target_tasks="search")
        recipe = hocon(batch_size=batch, max_length=sizes["max_position_embeddings"], cuda=-1, **settings)
        run_python(MAIN, *(f"--overrides={text}" for text in (places, task, recipe)))
        return _results(folder / name / "run")["peak_memory_bytes"]["host"]

    count, peaks = options.steps * batch * options.accumulation_steps, {}
    pairs = [
        {"text": a, "text_b": b} for a, b in zip(texts(QUERY_TOKENS, count), texts(options.length, count), strict=True)
    ]
    files = {"train": _write(folder, "train", pairs), "val": _write(folder, "val", pairs[:2])}
    for steps in (1, options.accumulation_steps):
        title = f"An update of {steps * batch:,} pairs" + f", as {steps} × {batch}" * (steps > 1)
        peaks[title] = peak(f"update-{steps}", files, accumulation_steps=steps, max_epochs=1)

    queries = texts(QUERY_TOKENS, min(QUERIES, *options.documents))
    files = {
        "queries": _write(folder, "queries", ({"_id": f"q{n}", "text": text} for n, text in enumerate(queries))),
        "val": _write(folder, "qrels", ({"query-id": f"q{n}", "corpus-id": f"d{n}"} for n in range(len(queries)))),
    }
    for count in options.documents:
        documents = ({"_id": f"d{n}", "text": text} for n, text in enumerate(texts(options.length, count)))
        title = (
            f"A search among {count:,} documents, whose vectors take {4 * sizes['hidden_size'] * count / 1e6:.1f} MB"
        )
        corpus = {"corpus": _write(folder, "corpus", documents)}
        peaks[title] = peak(f"search-{count}", files | corpus, do_target_task_training=False)
    table = markdown_table(["Run", "Peak memory, MB"], [[title, f"{own / 1e6:,.0f}"] for title, own in peaks.items()])
    return [table], {"peak_bytes": peaks}


def _write(folder: Path, name: str, rows: Iterable[Mapping[str, str]]) -> str:
    (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return f"{name}.jsonl"


def _results(run_dir: Path) -> dict[str, Any]:
    return json.loads((run_dir / "results.json").read_text(encoding="utf-8"))


def _at_least(least: int) -> Any:
    def number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be {least} or more")
        return int(text)

    return number


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    modes = parser.add_subparsers(dest="mode", required=True)
    peer, memory = modes.add_parser("peer"), modes.add_parser("memory")
    peer.add_argument("--data_dir", type=lambda path: Path(path).resolve(), default="data")
    peer.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    peer.add_argument("--batch_size", type=_at_least(8), default=64)
    peer.add_argument("--lr", type=float, default=1e-4)
    peer.add_argument("--turns", type=_at_least(2), default=16, help="the first is not timed")
    peer.add_argument("--turn_steps", type=_at_least(1), default=10)
    peer.add_argument("--seed", type=_at_least(0), default=1234)
    peer.add_argument("--cuda", type=int, choices=(-1, 0), default=-1)
    memory.add_argument("--batch_size", type=_at_least(2), default=32)
    memory.add_argument("--accumulation_steps", type=_at_least(2), default=32)
    memory.add_argument("--steps", type=_at_least(1), default=2, help="of the large updates")
    memory.add_argument("--length", type=_at_least(generated.SHORTEST), default=256, help="tokens in a document")
    memory.add_argument("--documents", nargs="+", type=_at_least(2), default=[5183, 51830])
    for own in (peer, memory):
        own.add_argument("--out", type=lambda path: Path(path).resolve(), default="runs/embeddings")
    options = parser.parse_args(argv)
    if options.mode == "peer" and options.batch_size % LOSS["examples_per_class"]:
        parser.error(f"--batch_size must be a multiple of {LOSS['examples_per_class']}")
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.out) as scratch:
        parts, record = (against_peer if options.mode == "peer" else peak_memory)(Path(scratch), options)
    publish(options.out, options.mode, parts, {"options": vars(options), **record})


if __name__ == "__main__":
    sys.exit(exit_status(main))
