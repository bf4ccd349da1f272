"""Measures how a run's time and peak memory grow with the number of classes.

    python benchmark/classes.py

Each run trains a random BERT-tiny for one epoch on the same generated texts, and writes its validation predictions.
"""

import argparse
import json
import random
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmark import generated
from benchmark.common import MAIN, exit_status, hocon, markdown_table, publish, run_python
from benchmark.memory import BERT_TINY


def measure(classes: int, top_k: int | None, options: argparse.Namespace) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=options.out) as scratch:
        folder, chance = Path(scratch), random.Random(0)
        for split, count in (("train", options.train), ("val", options.val)):
            texts = (" ".join(str(chance.randrange(1000)) for _ in range(8)) for _ in range(count))
            rows = (json.dumps({"text": text, "label": f"class {n % classes}"}) + "\n" for n, text in enumerate(texts))
            (folder / f"{split}.jsonl").write_text("".join(rows), encoding="utf-8")
        task = {"kind": options.kind, "train": "train.jsonl", "val": "val.jsonl"}
        model = generated.random_bert(folder / "model", **BERT_TINY)
        places = hocon(data_dir=folder, project_dir=folder, run_dir=folder / "run", input_module=model)
        recipe = hocon(tasks={"many": task}, target_tasks="many", max_epochs=1, cuda=-1, write_top_k=top_k)
        process = run_python(MAIN, f"--overrides={places}", f"--overrides={recipe}")
        results = json.loads((folder / "run/results.json").read_text(encoding="utf-8"))
        return {
            "seconds": process.seconds_until("Done!"),
            "peak_bytes": results["peak_memory_bytes"]["host"],
            "file_bytes": (folder / "run/predictions/many_val.jsonl").stat().st_size,
        }


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--classes", nargs="+", type=int, default=[100, 1000, 10_000])
    parser.add_argument("--kind", choices=("classification", "multilabel"), default="classification")
    parser.add_argument("--train", type=int, default=20_000, help="training examples")
    parser.add_argument("--val", type=int, default=1000, help="validation examples")
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), default="runs/classes")
    options = parser.parse_args(argv)
    if not 2 <= min(options.classes) <= max(options.classes) <= options.train or options.val < 1:
        parser.error("--classes must be from 2 to --train, and --val 1 or more")
    options.out.mkdir(parents=True, exist_ok=True)
    cases = [*((classes, None) for classes in options.classes), (options.classes[-1], 5)]
    found = {case: measure(*case, options) for case in cases}
    header = ["Classes", "write_top_k", "Seconds", "Times the first", "Peak memory, GB", "Predictions, MB"]
    rows = []
    for (classes, k), own in found.items():
        times = f"{own['seconds']:.0f}", f"{own['seconds'] / found[cases[0]]['seconds']:.1f}"
        sizes = f"{own['peak_bytes'] / 1e9:.2f}", f"{own['file_bytes'] / 1e6:.1f}"
        rows.append([f"{classes:,}", k or "none", *times, *sizes])
    runs = [{"classes": classes, "write_top_k": k, **own} for (classes, k), own in found.items()]
    publish(options.out, "classes", [markdown_table(header, rows)], {"options": vars(options), "runs": runs})


if __name__ == "__main__":
    sys.exit(exit_status(main))
