"""Run folders written by hand, in the formats that test_real_runs.py checks against real ones."""

import csv
import json
import zlib
from itertools import combinations

import numpy as np
from sklearn import metrics as sk

from nlpmt.cli import main
from nlpmt.kinds.shared import sections
from nlpmt.kinds.shared.first_release import READERS
from nlpmt.metrics.classes import ACCURACY
from nlpmt.metrics.report_section import ReportSection
from nlpmt.runs.example_stats import apply_section, save

LABELS = ("no", "yes")


def checksum(*parts):
    return f"{zlib.crc32(repr(parts).encode()):08x}"


def answers(right, count=100, seed=0, labels=LABELS):
    """Prediction lines of which exactly `right` are right."""
    wrong = set(np.random.default_rng(seed).permutation(count)[right:].tolist())
    lines = []
    for idx in range(count):
        predicted = labels[(idx + (idx in wrong)) % 2]
        sure = 0.5 + (idx + 1) / (2 * count + 2)
        shares = {label: sure if label == predicted else 1 - sure for label in labels}
        line = {"idx": idx, "prediction": predicted, "label": labels[idx % 2], "text": f"example {idx}"}
        lines.append(line | {"probabilities": shares})
    return lines


def guesses(classes, count, right=0.6, seed=0, first=0):
    """Lines of many classes, with the two likeliest as `write_top_k` leaves them. Errors go to nearby classes."""
    chance, lines = np.random.default_rng(seed), []
    for idx in range(first, first + count):
        shift = 0 if chance.random() < right else int(chance.integers(1, 4))
        gold, predicted, second = (f"c{(idx + more) % classes}" for more in (0, shift, shift + 1))
        sure = chance.uniform(0.4, 0.9)
        line = {"idx": idx, "prediction": predicted, "label": gold, "text": f"example {idx}"}
        lines.append(line | {"probabilities": {predicted: sure, second: 0.1}})
    return lines


def sides(*runs):
    return [[line[side] for lines in runs for line in lines] for side in ("label", "prediction")]


def per_class(lines):
    gold, predicted = sides(lines)
    labels = sorted({*gold, *predicted})
    columns = sk.precision_recall_fscore_support(gold, predicted, labels=labels, zero_division=0)
    rows = zip(labels, *(column.tolist() for column in columns), strict=True)
    return {label: dict(zip(("precision", "recall", "f1", "support"), row, strict=True)) for label, *row in rows}


def store_statistics(folder, task, lines, split="val"):
    stats = apply_section(sections.Labels(), lines)
    stats.statistics["accuracy"] = ACCURACY.statistics(dict(zip(("gold", "predicted"), sides(lines), strict=True)))
    save(stats, folder / "predictions" / f"{task}_{split}.jsonl")


def statistics_of(kind, metric, lines):
    tally, metrics = READERS[kind][1](lines)
    return metrics[metric].statistics(tally)


def by_unit(statistics, lines):
    units = np.array(apply_section(ReportSection(), lines).units)
    return statistics.summed_by(units, units.max() + 1)


def write_run(root, name, scores, seed=1, pretrain=(), parent=None, joint=False, settings=None, **about):
    """`scores` gives each task's prediction lines or its metrics.

    `about` may hold `heads` (the declaration whose heads the tasks are), `steps`, `balancer` (its record at each
    validation), `kind`, `metrics`, `data`, `split`, `scored_with`, `also_in_training`,
    `per_class` (a switch), and `folds`, which gives tasks their fold and the number of folds.
    """
    split, folds = about.get("split", "val"), about.get("folds", {})
    folder, pretrain = root / name, sorted(scores) if joint else list(pretrain)
    values = {"input_module": "bert", "random_seed": seed, "pretrain_tasks": pretrain, "weighting_method": "uniform"}
    values |= {"target_tasks": [] if joint else list(scores)} | ({"lr": 1e-4} if pretrain else {})
    for task in [*pretrain, *scores]:
        values |= {f"{task}.use_classifier": None, f"{task}.max_length": 128}
    values |= {} if joint else {f"{task}.lr": 2e-5 for task in scores}
    for task, (fold, total) in folds.items():
        values |= {f"{task}.fold": fold, f"{task}.folds": total}
    values |= settings or {}
    values |= {f"{task}.head_of": about["heads"] for task in scores if "heads" in about}
    phase_of = {task: "pretrain" if joint else f"target-{about.get('heads', task)}" for task in scores}
    phases = list(dict.fromkeys(["pretrain"] * bool(pretrain) + list(phase_of.values())))
    results = {"format": 1, "exp_name": folder.parent.name, "run_name": folder.name, "parent": parent and str(parent)}
    results |= {"setup": {"seed": seed, "precision": "fp32"}, "tasks": {}, "scored_with": {}, "data": {}}
    results["phases"] = [{"name": phase, "selected_step": 30} for phase in phases]
    for phase in results["phases"]:
        phase["tasks"] = (
            pretrain if phase["name"] == "pretrain" else [t for t in scores if phase_of[t] == phase["name"]]
        )
        phase["task_steps"] = dict.fromkeys(phase["tasks"], about.get("steps", 30))
    records = zip((10, 15, 30), about.get("balancer", ()), strict=False)
    journal = [{"phase": phases[0], "step": step, "tasks": {}, "balancer": record} for step, record in records]
    for task, score in scores.items():
        lines = score if isinstance(score, list) else []
        share = {"accuracy": np.mean([line["label"] == line["prediction"] for line in lines])} if lines else score
        metrics = about.get("metrics", share) | {"loss": 0.5}
        results["tasks"][task] = {split: {"n": len(lines) or 100, "metrics": metrics}}
        results["tasks"][task][split] |= {"per_class": per_class(lines)} if about.get("per_class") else {}
        results["scored_with"][task] = {
            "kind": about.get("kind", "classification"),
            "val_metric": (main_metric := next(iter(metrics))),
            "higher_is_better": main_metric != "mse",
            "checkpoint": f"checkpoints/{phase_of[task]}/step-00000030",
        } | about.get("scored_with", {})
        if lines:
            write_lines(folder / "predictions" / f"{task}_{split}.jsonl", lines)
        for step in (10, 20, 30):
            side = {"metrics": {metric: value * step / 30 for metric, value in metrics.items()}}
            entry = {"steps": about.get("steps", 30) * step // 30, "train": side, "val": side}
            journal.append({"phase": phase_of[task], "step": step, "tasks": {task: entry}})
    for phase in phases:
        manifest = {"format": 1, "files": {"model.safetensors": checksum(str(folder), phase)}}
        write_lines(folder / "checkpoints" / phase / "step-00000030" / "manifest.json", [manifest])
    inputs = {"the weights of input_module": checksum(values["input_module"])}
    inputs["load_target_train_checkpoint"] = parent and checksum(str(parent), "pretrain")
    for task in {*pretrain, *scores}:
        source = task, about.get("data")
        cut = {part: checksum(source, part, folds.get(task)) for part in ("train", "val")} | {"test": checksum(source)}
        splits = {part: {"sha256": cut[part], "examples": 100} for part in ("train", "val", split)}
        splits[split] |= {key: about[key] for key in ("also_in_training",) if about.get(key)}
        files = {"all.csv": checksum(source)} | ({"test.csv": checksum(source, "test")} if split == "test" else {})
        results["data"][task] = {"splits": splits, "files": files}
        inputs |= {f"{task} train examples": f"100 with hash {cut['train']}"} if task in folds else {}
    write_lines(folder / "metrics.jsonl", journal)
    write_lines(folder / "run.json", [{"format": 1, "settings": values, "inputs": inputs, "finished": "stamp"}])
    write_lines(folder / "results.json", [results])
    return folder


def write_folds(root, name, lines_of, total=3, seeds=(1,), folds=None, **about):
    """A sweep of the task `mood` over folds and seeds. `lines_of` takes both."""
    for seed in seeds:
        for fold in range(total) if folds is None else folds:
            scores = {"mood": lines_of(fold, seed)}
            write_run(root, f"{name}-{fold}-{seed}", scores, seed, folds={"mood": (fold, total)}, **about)


def in_fold(fold, lines):
    """Makes the examples differ from those of the other folds."""
    return [line | {"idx": f"{fold}-{line['idx']}", "text": f"{line['text']} of fold {fold}"} for line in lines]


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")


def write_grid(root):
    """As a sweep does. `mnli` adds 20 points to `rte` and nothing to `wic`; `qqp` takes 25 from both."""
    for seed in (1, 2, 3):
        for place, (task, gains) in enumerate({None: (0, 0), "mnli": (20, 0), "qqp": (-25, -25)}.items()):
            parent = task and write_run(root, f"{task}-{seed}", {task: answers(80)}, seed, joint=True)
            for target, gain in zip(("rte", "wic"), gains, strict=True):
                lines = answers(60 + seed + gain, seed=10 * place + seed)
                write_run(root, f"{task}-{target}-{seed}", {target: lines}, seed, parent=parent)
    return root


EFFECTS = {("a", "b"): 20, ("a", "c"): 0, ("b", "a"): -25, ("b", "c"): 0, ("c", "a"): 0, ("c", "b"): 10}
"""What a task gains from a partner, in points."""
ALONE = {"a": 50, "b": 80, "c": 60}


def write_mixes(root):
    """Three tasks alone, in pairs and together, in pretraining. `pcgrad` adds 10 points to each."""
    mixes = [(tasks, {}) for size in (1, 2, 3) for tasks in combinations(ALONE, size)]
    for tasks, settings in [*mixes, (tuple(ALONE), {"balancer": "pcgrad", "tasks_per_step": "all"})]:
        for seed in (1, 2, 3):
            gains = {
                task: sum(EFFECTS.get((task, other), 0) for other in tasks) + 10 * bool(settings) for task in tasks
            }
            scores = {task: answers(ALONE[task] + seed - 2 + gains[task], seed=ord(task)) for task in tasks}
            weights = [{"a": seed + step, "b": 1, "c": 0.5} for step in range(3 * bool(settings))]
            records = [{"weights": own, "cosines": {"a": {"b": -0.25, "c": 0.1}, "b": {"c": 0}}} for own in weights]
            name = "-".join([*tasks, *settings, str(seed)])
            write_run(root, name, scores, seed, joint=True, settings=settings, balancer=records)
    return root


def report(root, *flags):
    """Runs the command, and returns report.csv's lines by setting, task and metric."""
    assert main(["report", str(root), *flags]) == 0
    return {(line["setting"], line["task"], line["metric"]): line for line in read_csv(root / "report.csv")}
