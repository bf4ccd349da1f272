"""Real processes: submitit's, with a small script in place of a run where training is not the point."""

import json
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import submitit
from filelock import FileLock

from nlpmt import cli
from nlpmt.config import DeviceOptions
from nlpmt.errors import UserError
from nlpmt.parallel import Machine
from nlpmt.sweep import local, scheduler, slurm
from nlpmt.sweep.job import Job
from nlpmt.sweep.spec import SlurmOptions, SweepOptions
from tests.support import ROOT

SAVER = """
import os, signal, sys, time
def note(word):
    with open(sys.argv[1], "a") as file:
        print(word, file=file)
def save(*_):
    time.sleep(1.5)  # longer than submitit waits before it kills
    note("saved")
    sys.exit(143)
if os.path.exists(sys.argv[1]):
    sys.exit(note("resumed"))
signal.signal(signal.SIGTERM, save)
note(os.getppid())
time.sleep(120)
"""


def until(condition):
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.05)
    raise AssertionError("it never happened")


def program(folder, name, source):
    (folder / name).write_text(f"#!{sys.executable} -S\nimport sys\n{source}")
    (folder / name).chmod(0o755)


@pytest.fixture
def programs(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder


@pytest.fixture
def saver(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    executor = submitit.LocalExecutor(tmp_path / "job")
    executor.update_parameters(timeout_min=60, stderr_to_stdout=True)
    notes = tmp_path / "notes"
    with FileLock(tmp_path / "lifeline") as lifeline:
        job = executor.submit(Job([sys.executable, "-S", "-c", SAVER, str(notes)], {}, lifeline.lock_file))
        watcher = int(until(lambda: notes.exists() and notes.read_text()))
        yield SimpleNamespace(job=job, watcher=watcher, lifeline=lifeline, notes=lambda: notes.read_text().split()[1:])
    until(job.done)


def test_a_pre_empted_job_saves_before_it_is_requeued(saver):
    os.kill(saver.watcher, signal.SIGUSR2)
    until(saver.job.done)
    assert saver.notes() == ["saved", "resumed"]


def test_another_signal_of_the_scheduler_saves_without_requeueing(saver):
    os.kill(saver.watcher, signal.SIGUSR1)
    until(saver.job.done)
    assert saver.notes() == ["saved"]


def test_a_job_saves_and_ends_once_its_sweep_is_gone(saver):
    saver.lifeline.release()
    until(saver.job.done)
    assert saver.notes() == ["saved"]


def test_a_run_saves_and_ends_once_its_watcher_is_killed(saver):
    os.kill(saver.watcher, signal.SIGKILL)
    assert until(saver.notes) == ["saved"]


SLOW = """
import os, pathlib, time
from nlpmt.training.trainer import Trainer
from nlpmt import interrupts
step = Trainer._step
def wait_for_the_signal(self, update):
    mark = pathlib.Path(__file__).with_name("training")
    if not mark.exists():
        mark.touch()
        while not interrupts.pending():
            time.sleep(0.05)
    return step(self, update)
Trainer._step = wait_for_the_signal
"""


def test_after_ctrl_c_the_same_command_resumes(lab, capsys, monkeypatch):
    settings = "target_tasks = mood, max_steps = 3"
    lab.run(settings, "random_seed = 1")
    arguments = ["sweep", *lab.arguments(settings, 'sweep.seeds = 1, exp_name = "a b;$(c)"', lab.plugin(SLOW))]
    process = subprocess.Popen(
        [sys.executable, ROOT / "main.py", *arguments], cwd=lab.folder, start_new_session=True, stdout=subprocess.PIPE
    )
    try:
        until(lambda: (lab.folder / "training").exists() or process.poll() is not None)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert b"1 unfinished" in process.communicate(timeout=300)[0] and process.returncode == 130
    finally:
        process.kill()
    (lab.folder / "plugin.py").write_text("")
    assert cli.main(arguments) == 0
    (folder,) = lab.folder.glob("runs/a b*/run__mood*")
    assert "Resuming target-mood at step 1." in (folder / "log.log").read_text()
    assert (folder / "predictions/mood_val.jsonl").read_text() == (
        lab.run_dir() / "predictions/mood_val.jsonl"
    ).read_text()
    assert "1 finished" in capsys.readouterr().out


def test_cores_are_shared_out_and_busy_gpus_left_alone(programs, tmp_path, monkeypatch):
    def places(machine, cuda="auto", **options):
        executor = local.LocalExecutor(SweepOptions(**options), DeviceOptions(cuda=cuda), tmp_path, machine)
        return executor._idle, executor.machine.cores

    assert places(Machine(2)) == ([""], 2) and places(Machine(18)) == ([""] * 4, 4)
    assert places(Machine(8, gpus=2), cuda=(), jobs=3) == ([""] * 3, 2)

    program(
        programs, "nvidia-smi", "print('GPU-u0, 300, 8000\\nGPU-u1, 7000, 8000\\nGPU-u2, 0, 8000\\nGPU-u3, 0, 8000')"
    )
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda gpu: SimpleNamespace(uuid=f"u{gpu}"))
    machine = Machine(16, gpus=4, environment={"CUDA_VISIBLE_DEVICES": "4,5,6,7"})
    assert places(machine) == (["4", "6", "7"], 4)
    assert places(machine, gpus_per_job=2)[0] == ["4,6"]
    assert places(machine, cuda=(1, 3), jobs=4)[0] == ["5", "7", "5", "7"]
    with pytest.raises(UserError, match=r"needs 4 GPU\(s\), and 3 are free"):
        places(machine, gpus_per_job=4)


def test_slurm_jobs_are_found_again_and_not_submitted_twice(lab, programs, capsys, monkeypatch):
    queue, scripts = lab.folder / "queue", lab.folder / "scripts"
    queue.touch()
    submit = f"""
import json, re
text = open(sys.argv[1]).read()
if "--partition=wrong" in text:
    sys.exit("sbatch: error: invalid partition specified: wrong")
print(json.dumps(text), file=open({str(scripts)!r}, "a"))
print(7, "PENDING", re.search("job-name=(.*)", text)[1], file=open({str(queue)!r}, "a"))
print("Submitted batch job 7")
"""
    program(programs, "sbatch", submit)
    program(programs, "squeue", f"print(open({str(queue)!r}).read())")
    program(programs, "scancel", f"open({str(queue)!r}, 'w').write(sys.argv[1] + ' CANCELLED x')")
    program(programs, "srun", "")
    monkeypatch.setattr(slurm, "POLL_SECONDS", 0)
    block = 'sweep { seeds = 1, gpus_per_job = 2, slurm { minutes = 30, sbatch.comment = "a $(b)" } }'
    arguments = ["sweep", *lab.arguments("target_tasks = mood, cuda = auto", block)]
    assert cli.main([*arguments, "-o", "sweep.slurm.partition = wrong"]) == 2
    assert "Slurm refused the job" in capsys.readouterr().err

    with monkeypatch.context() as killed, pytest.raises(SystemExit):
        killed.setattr(scheduler, "sleep", sys.exit)
        killed.setattr(slurm.SlurmExecutor, "stop", lambda _: None)
        cli.main(arguments)
    monkeypatch.setattr(scheduler, "sleep", lambda _: queue.write_text("7 OUT_OF_MEMORY x"))
    assert cli.main(arguments) == 1
    assert "Slurm ended job 7: OUT_OF_MEMORY" in capsys.readouterr().out
    (script,) = map(json.loads, scripts.read_text().splitlines())
    flags = {line.removeprefix("#SBATCH --") for line in script.splitlines()}
    assert {"requeue", "time=30", "gpus-per-node=2", "signal=USR2@330", "comment='a $(b)'"} <= flags

    queue.write_text("")
    monkeypatch.setattr(scheduler, "sleep", lambda _: signal.raise_signal(signal.SIGUSR1))
    assert cli.main(arguments) == 128 + signal.SIGUSR1 and queue.read_text().startswith("7 PENDING")
    monkeypatch.setattr(scheduler, "sleep", lambda _: signal.raise_signal(signal.SIGTERM))
    assert cli.main(arguments) == 143 and queue.read_text() == "7 CANCELLED x"


@pytest.mark.parametrize(("minutes", "save", "warning"), [(3, 60, 90), (10, 200, 230), (240, 300, 330)])
def test_slurm_warns_a_job_in_time_to_save(minutes, save, warning, sweep, monkeypatch):
    (run,) = sweep("sweep.seeds = 1", dry_run=True)
    run.job_dir.mkdir(parents=True)
    submitted = []

    def submit(executor, job):
        submitted.append((executor._make_submission_file_text("command", "uid"), job))
        return SimpleNamespace(job_id=7)

    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", classmethod(lambda _: 2))
    monkeypatch.setattr(submitit.SlurmExecutor, "submit", submit)
    monkeypatch.setattr(slurm.SlurmExecutor, "_read_queue", lambda *_, **__: None)
    slurm.SlurmExecutor(SweepOptions(), SlurmOptions(minutes=minutes), DeviceOptions()).start(run)
    ((script, job),) = submitted
    assert f"--signal=USR2@{warning}\n" in script and job.save_seconds == save
