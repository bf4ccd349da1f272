"""Scores an encoder-decoder model on E2E before and after training, and compares each export with its run.

    python benchmark/e2e.py --data_dir data

It trains on the dev file, and scores every tenth test input against all its references. The exit status is 1 if stock
transformers, on one text at a time, gives another loss or other texts.
"""

import argparse
import csv
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
import transformers

import nlpmt
from benchmark.common import exit_status, hocon, markdown_table, publish
from nlpmt.inference.export import export
from nlpmt.runs.reader import RunReader

RECIPE = """
target_tasks = e2e, batch_size = 16, lr = 5e-4
tasks.e2e { kind = seq2seq, train = E2E/devset.csv, text = mr, label = ref, prefix = "describe: " }
tasks.e2e.val = ${project_dir}/sample.csv
"""
RUNS = {"untrained": "do_target_task_training = 0", "trained": "max_steps = 150, target_train_val_interval = 150"}
SCORES = ("bleu", "chrf", "rouge_l", "perplexity")


def write_sample(source: Path, target: Path) -> None:
    with source.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    kept = set(list(dict.fromkeys(row[0] for row in rows))[::10])
    with target.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *(row for row in rows if row[0] in kept)])


@torch.no_grad()
def with_stock(folder: Path, lines: Sequence[Mapping[str, Any]]) -> tuple[float, int]:
    """The mean loss over the references' tokens, and the number of texts that equal the run's."""
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer, loss, tokens, same = transformers.AutoTokenizer.from_pretrained(folder), 0.0, 0, 0
    for line in lines:
        inputs = tokenizer(model.config.prefix + line["text"], return_tensors="pt")
        same += tokenizer.decode(model.generate(**inputs)[0], skip_special_tokens=True) == line["prediction"]
        for reference in line["label"]:
            labels = tokenizer(text_target=reference, return_tensors="pt")["input_ids"]
            loss += model(**inputs, labels=labels).loss.item() * labels.numel()
            tokens += labels.numel()
    return loss / tokens, same


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_dir", type=Path, default="data")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), default="runs/e2e")
    options = parser.parse_args(argv)
    options.out.mkdir(parents=True, exist_ok=True)
    write_sample(options.data_dir / "E2E" / "testset_w_refs.csv", options.out / "sample.csv")
    rows, apart = [], []
    for name in options.runs:
        run_dir, folder = options.out / name, options.out / f"{name}-export"
        places = hocon(data_dir=options.data_dir, project_dir=options.out, run_dir=run_dir, input_module=options.model)
        scores = nlpmt.run(overrides=[places, RECIPE, RUNS[name]])["tasks"]["e2e"]["val"]["metrics"]
        export(run_dir, "e2e", folder)
        loss, same = with_stock(folder, lines := RunReader(run_dir).predictions("e2e", "val"))
        compared = f"{scores['loss']:.6f}", f"{loss:.6f}", f"{same} of {len(lines)}"
        rows.append([name, *(f"{scores[metric]:.4f}" for metric in SCORES), *compared])
        apart += [name] * (abs(loss - scores["loss"]) > 1e-4 or same < len(lines))
    table = markdown_table(["run", *SCORES, "loss", "stock loss", "same texts"], rows)
    publish(options.out, "e2e", [table], {"options": vars(options), "rows": rows})
    if apart:
        raise nlpmt.RunError(f"Stock transformers differs from the run: {', '.join(apart)}.")


if __name__ == "__main__":
    sys.exit(exit_status(main))
