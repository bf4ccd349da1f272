"""Times `nlpmt sweep --dry-run` on 1,000 cells, imports included.

    python benchmark/sweep_check.py --data-dir data

It needs RTE. The finished runs are copies of one real run, each with its cell's settings.
"""

import argparse
import json
import resource
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmark.common import MAIN, describe_hardware, exit_status, hocon, markdown_table, run_python
from nlpmt.config import defining_settings
from nlpmt.run_files import RECORD, RESULTS
from nlpmt.sweep.cells import Cells
from nlpmt.sweep.driver import Sweep

TEN = list(range(1, 11))
GRID: dict[str, Sequence[float]] = {"lr": [n * 1e-5 for n in TEN], "batch_size": [n * 4 for n in TEN], "max_steps": TEN}
JIANT = 'include "defaults.conf"\nsent_enc = none, transfer_paradigm = finetune, pretrain_tasks = none, do_pretrain = 0'


def timed(config: Path, state: str) -> Sequence[str]:
    """Seconds until the first line, until the last, and of CPU time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    process = run_python(MAIN, "sweep", "--config", config, "--dry-run")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return [f"{seconds:.1f}" for seconds in (process.lines[0][0], process.seconds_until(f": 1000 {state}."), cpu)]


def finish_all(config: Path) -> None:
    run_python(MAIN, "sweep", "--config", config, "-o", hocon(**{f"sweep.grid.{k}": v[:1] for k, v in GRID.items()}))
    sweep = Sweep(Cells([config], []), dry_run=True)
    real, *others = sweep.runs.add(sweep.planned)
    record = json.loads((real.config.run_dir / RECORD).read_text())
    for run in others:
        run.config.run_dir.mkdir()
        (run.config.run_dir / RECORD).write_text(json.dumps(record | {"settings": defining_settings(run.config)}))
        (run.config.run_dir / RESULTS).write_bytes((real.config.run_dir / RESULTS).read_bytes())
        for entry in real.config.run_dir.iterdir():
            if entry.name not in (RECORD, RESULTS):
                (run.config.run_dir / entry.name).symlink_to(entry)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, default=Path("data"))
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        places = {"project_dir": scratch, "data_dir": options.data_dir.resolve(), "input_module": options.model}
        grid = {f"sweep.grid.{key}": values for key, values in GRID.items()}
        for name, start in (("plain", ""), ("with defaults.conf", JIANT)):
            config = Path(scratch, "grid.conf")
            config.write_text(f"{start}\n{hocon(**places, **grid, exp_name=name, target_tasks='rte')}")
            rows.append((name, "new", *timed(config, "new")))
            finish_all(config)
            rows.append((name, "finished", *timed(config, "finished")))
    print(markdown_table(("Config", "Runs", "First line (s)", "In all (s)", "CPU (s)"), rows))
    print(f"\nHardware: {describe_hardware()}.")


if __name__ == "__main__":
    sys.exit(exit_status(main))
