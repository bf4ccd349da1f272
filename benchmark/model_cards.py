"""Scores fine-tuned models as they stand, against their model cards and against stock transformers.

    python benchmark/model_cards.py --data_dir data

The exit status is 1 if a figure is further from its reference than its margin.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
import transformers

import nlpmt
from benchmark.common import exit_status, hocon, markdown_table, publish
from nlpmt.runs.reader import RunReader

MODELS = {
    "sst": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "squad": "distilbert/distilbert-base-cased-distilled-squad",
    "entities": "dslim/bert-base-NER",
}
DECLARATIONS = """
tasks.squad { kind = extractive_qa, val = SQuAD/dev-v1.1.json.gz, max_length = 384 }
tasks.entities { kind = tagging, val = ${project_dir}/untagged.conll }
"""
# Each with its margin. `same_tags` is the share of the words that get the tag which transformers gives.
REFERENCES = {
    "sst": {"accuracy": (100 * 794 / 872, 1e-9)},
    "squad": {"f1": (87.0, 0.3), "em": (79.6, 0.3)},
    "entities": {"same_tags": (100.0, 1e-9)},
}


def write_untagged(source: Path, target: Path) -> None:
    """WNUT17 has other types of entity than the model, so only its words are used."""
    lines = source.read_text(encoding="utf-8").splitlines()
    target.write_text("".join(f"{line.split()[0]}\tO\n" if line.strip() else "\n" for line in lines), encoding="utf-8")


@torch.no_grad()
def same_tags(name: str, lines: Sequence[dict[str, Any]]) -> float:
    """A word's tag is that of its first sub-word. One that gives no token has none to compare."""
    model = transformers.AutoModelForTokenClassification.from_pretrained(name)
    tokenizer, same = transformers.AutoTokenizer.from_pretrained(name), []
    for line in lines:
        inputs = tokenizer(line["text"], is_split_into_words=True, return_tensors="pt")
        best, words = model(**inputs).logits[0].argmax(-1).tolist(), inputs.word_ids()
        for word in set(words) - {None}:
            same.append(model.config.id2label[best[words.index(word)]] == line["prediction"][word])
    print(f"{sum(same):,} of {len(same):,} words have the same tag.")
    return sum(same) / len(same)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_dir", type=Path, default="data")
    parser.add_argument("--tasks", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), default="runs/model_cards")
    options = parser.parse_args(argv)
    options.out.mkdir(parents=True, exist_ok=True)
    if "entities" in options.tasks:
        write_untagged(options.data_dir / "WNUT17" / "emerging.dev.conll", options.out / "untagged.conll")
    rows, far = [], []
    for task in options.tasks:
        places = hocon(data_dir=options.data_dir, project_dir=options.out, run_dir=options.out / task)
        model = hocon(input_module=MODELS[task], target_tasks=task, keep_heads=1, do_target_task_training=0)
        scores = nlpmt.run(overrides=[places, model, DECLARATIONS])["tasks"][task]["val"]["metrics"]
        if task == "entities":
            scores["same_tags"] = same_tags(MODELS[task], RunReader(options.out / task).predictions(task, "val"))
        for metric, (reference, margin) in REFERENCES[task].items():
            rows.append([task, MODELS[task], metric, f"{100 * scores[metric]:.2f}", f"{reference:.2f}"])
            far += [f"{task} {metric}"] * (abs(100 * scores[metric] - reference) > margin)
    table = markdown_table(["task", "model", "metric", "nlpmt", "reference"], rows)
    publish(options.out, "model_cards", [table], {"options": vars(options), "rows": rows})
    if far:
        raise nlpmt.RunError(f"Too far from the reference: {', '.join(far)}.")


if __name__ == "__main__":
    sys.exit(exit_status(main))
