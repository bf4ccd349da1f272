"""Measures the peak memory of training on long sequences on the CPU, with attention dropout and without.

    python benchmark/memory.py

Each figure is the peak resident memory of a whole run of a random BERT-tiny on generated text. It needs no download.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmark import generated
from benchmark.common import MAIN, exit_status, hocon, markdown_table, publish, run_python
from nlpmt.config import EncoderOptions
from nlpmt.model.backbone import Backbone

BERT_TINY = {"hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 512, "num_hidden_layers": 2}
RATES = {"with": 0.1, "without": 0.0}


def peak_bytes(length: int, rate: float, options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(dir=options.out) as scratch:
        folder, sizes = Path(scratch), BERT_TINY | {"max_position_embeddings": length}
        model = generated.random_bert(folder / "model", **sizes, attention_probs_dropout_prob=rate)
        tokenizer = Backbone(EncoderOptions(input_module=model)).tokenizer
        examples = generated.examples(str(length), options.batch_size * options.steps, tokenizer)
        for split, own in (("train", examples), ("val", examples[:2])):
            rows = (json.dumps({"text": example.text, "label": example.label}) + "\n" for example in own)
            (folder / f"{split}.jsonl").write_text("".join(rows), encoding="utf-8")
        files = {"train": "train.jsonl", "val": "val.jsonl", "text": "text", "label": "label"}
        task = {"kind": "classification", "labels": generated.LABELS, **files}
        places = hocon(data_dir=folder, project_dir=folder, run_dir=folder / "run", input_module=model)
        recipe = hocon(max_length=length, batch_size=options.batch_size, max_epochs=1, cuda=-1)
        settings = (places, recipe, hocon(tasks={"long": task}, pretrain_tasks="long"), *options.overrides)
        run_python(MAIN, *(f"--overrides={text}" for text in settings))
        return json.loads((folder / "run/results.json").read_text(encoding="utf-8"))["peak_memory_bytes"]["host"]


def table(peaks: Mapping[int, Mapping[str, int]], batch_size: int) -> str:
    rows = [
        [
            f"{batch_size} × {length:,}",
            *(f"{own[name] / 1e9:.2f}" for name in RATES),
            f"{own['with'] / own['without']:.2f}",
        ]
        for length, own in peaks.items()
    ]
    return markdown_table(["Tokens", "Peak memory with attention dropout, GB", "Without, GB", "Ratio"], rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lengths", nargs="+", type=int, default=[1024, 2048, 4096])
    parser.add_argument("--batch_size", type=int, default=8)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--overrides", "-o", action="append", default=[], help="further settings for nlpmt")
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), default="runs/memory")
    options = parser.parse_args(argv)
    if min(options.batch_size, options.steps) < 1 or min(options.lengths) < generated.SHORTEST:
        parser.error(f"--batch_size and --steps must be 1 or more, and --lengths {generated.SHORTEST} or more")
    options.out.mkdir(parents=True, exist_ok=True)
    peaks = {n: {name: peak_bytes(n, rate, options) for name, rate in RATES.items()} for n in options.lengths}
    publish(options.out, "memory", [table(peaks, options.batch_size)], {"options": vars(options), "peak_bytes": peaks})


if __name__ == "__main__":
    sys.exit(exit_status(main))
