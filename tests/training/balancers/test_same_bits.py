"""With `shards`, a balanced run that begins on dp:2 and resumes on ddp:3 leaves the bytes of one on a single device."""

import json

from nlpmt.parallel import Setup
from nlpmt.parallel.launch import launch
from tests import support, tickets
from tests.runs.test_same_bits import left_by

# Heads with blank labels, a head that is tied to the embeddings, and a task whose embedding gradient is sparse.
RECIPE = """
tasks.prose { kind = masked_lm, train = echo/train.tsv, val = echo/val.tsv, text = text }
pretrain_tasks = [mood, prose, tickets], tasks_per_step = 2, shards = 3, batch_size = 5, loggers = []
max_epochs = -1, max_steps = 7, head_warmup_steps = 1, val_data_limit = 2, val_interval = 7, log_interval = 3
"""
RUNS = {
    "uncertainty": "precision = bf16",
    "dwa": "balancer_options.window = 2",
    "famo": "precision = fp16",
    "pcgrad": "precision = fp16",
    "cagrad": "precision = bf16",
    "upgrad": "precision = fp32",
}


def test_every_balancer_keeps_its_bits(tmp_path):
    lab = support.Lab(tmp_path, support.build_model(tmp_path / "model", vocab_size=2100))
    common, expected, resumed = [tickets.in_lab(lab), RECIPE], {}, []

    def left(name, results):
        points = support.read_lines(lab.run_dir(name) / "curves.jsonl")
        return left_by(lab, name, results) | {"curves": [point | {"examples_per_second": 0} for point in points]}

    for name, settings in RUNS.items():
        own = [*common, f"balancer = {name}", settings]
        expected[name] = left(name, lab.run(*own, f"run_name = {name}"))
        with support.stopped_at_step(5):
            lab.run(*own, f"run_name = {name}-moved, strategy = dp, replicas = 2")
        resumed.append([*own, f"run_name = {name}-moved, strategy = ddp, replicas = 3"])
        weights = support.read_lines(lab.run_dir(name) / "metrics.jsonl")[-1]["balancer"]["weights"]
        assert len(set(weights.values())) > 2, name
    results = launch(Setup("ddp", 3, threads=1), "tests.training.balancers.same_bits", [[str(lab.config)], resumed])
    for name, own in zip(RUNS, results, strict=True):
        assert left(f"{name}-moved", own) == json.loads(json.dumps(expected[name])), name
        assert "Resuming pretrain at step 5" in lab.log(f"{name}-moved") and own["setup"]["replicas"] == 3
