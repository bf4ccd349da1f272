"""Times `transformers.Trainer` on a workload of speed.py, in a process that does not import nlpmt.

python benchmark/peer.py WORKLOAD.json padded|dynamic|grouped FOLDER
"""

import json
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmark.turns import Clock


def measure(work: dict[str, Any], setting: str, scratch: str) -> dict[str, int]:
    """Train and evaluate in turns. Returns the peak memory."""
    import torch
    import transformers

    on_gpu, labels = work["cuda"] >= 0, work["labels"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(work["model"])
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        work["model"], num_labels=len(labels) or 1, dtype=torch.float32
    )

    def encoded(split: str) -> list[dict[str, Any]]:
        rows = map(json.loads, Path(work["folder"], f"{split}.jsonl").read_text(encoding="utf-8").splitlines())
        limit = {"max_length": work["max_length"], "padding": "max_length" if setting == "padded" else False}
        return [
            {**tokenizer(row["text"], row.get("text_b"), truncation=True, **limit)}
            | {"label": labels.index(row["label"]) if labels else float(row["label"])}
            for row in rows
        ]

    clock, last = Clock(), (work["warmup_passes"] + work["repeats"]) * work["steps"]

    def end_turn(stage: str) -> None:
        if on_gpu:
            torch.cuda.synchronize()
        clock.end_turn(stage)

    class Turns(transformers.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if state.global_step % work["turn_steps"] == 0:
                end_turn("training")

    arguments = transformers.TrainingArguments(
        scratch,
        per_device_train_batch_size=work["batch_size"],
        per_device_eval_batch_size=work["batch_size"],
        max_steps=last,
        learning_rate=2e-5,
        weight_decay=0.01,
        warmup_steps=max(1, last // 10),
        # The file is in the order of batches that Trainer's own sampler formed from the whole split.
        train_sampling_strategy="sequential" if setting == "grouped" else "random",
        use_cpu=not on_gpu,
        tf32=True if on_gpu and work["precision"] == "tf32" else None,  # Trainer refuses it on the CPU
        bf16=work["precision"] == "bf16",
        fp16=work["precision"] == "fp16",
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    train, val = encoded("train"), encoded("val")
    trainer = transformers.Trainer(model, arguments, train_dataset=train, processing_class=tokenizer, callbacks=[Turns])
    trainer.train()
    if setting == "grouped":
        trainer.args.train_sampling_strategy = "group_by_length"  # evaluation follows it too
    trainer.predict(val[: work["batch_size"]])  # nlpmt has validated as much by now
    end_turn("saving")
    for _ in range(work["repeats"]):
        trainer.predict(val)
        end_turn("evaluation")
    resident = 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return {"host": resident} | ({"gpu": torch.cuda.max_memory_allocated()} if on_gpu else {})


def main(workload: str, setting: str, folder: str) -> None:
    work = json.loads(Path(workload).read_text(encoding="utf-8"))
    Path(folder).mkdir(exist_ok=True)
    results = {"peak_memory_bytes": measure(work, setting, folder)}
    Path(folder, "results.json").write_text(json.dumps(results), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
