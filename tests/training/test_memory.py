import errno
import re

import pytest
import torch
from torch._utils import ExceptionWrapper

import nlpmt
from nlpmt import cli
from nlpmt.catalogue import create_tasks
from nlpmt.errors import is_out_of_gpu_memory, is_out_of_memory, out_of_memory_message
from nlpmt.model import MultiTaskModel
from nlpmt.parallel import Setup
from nlpmt.runs.entry import load_config
from nlpmt.training import memory

RUN = "target_tasks = mood, max_steps = 2"
ALLOCATOR = "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 79.11 GiB."
STATISTICS = " Of the allocated memory 76.20 GiB is allocated by PyTorch, and 1.02 GiB is reserved."


def exhaust_memory_in(monkeypatch, training):
    """The real CPU allocator refuses, in a forward pass."""
    forward = MultiTaskModel.forward

    def greedy(model, *arguments):
        if model.training == training:
            torch.empty(1 << 60, dtype=torch.uint8)
        return forward(model, *arguments)

    monkeypatch.setattr(MultiTaskModel, "forward", greedy)


def only_message(command, capsys):
    capsys.readouterr()
    assert cli.main(command) == 1
    *log, message = capsys.readouterr().err.splitlines()
    assert message.startswith("Error: Memory ran out on the host") and "Traceback" not in "".join(log)
    assert "The error was: DefaultCPUAllocator" in message
    return message


@pytest.mark.parametrize(
    ("error", "on_gpu"),
    [
        (torch.OutOfMemoryError(ALLOCATOR), True),
        (torch.AcceleratorError("CUDA error: out of memory\nFor debugging consider CUDA_LAUNCH_BLOCKING=1"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), True),
        (torch.distributed.DistBackendError("NCCL error in: x.cpp\nLast error:\nCuda failure 2 'out of memory'"), True),
        (RuntimeError("unable to mmap 9 bytes from file </cuda/model>: Cannot allocate memory (12)"), False),
        (RuntimeError("std::bad_alloc"), False),
        (MemoryError(), False),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), False),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), None),
        (OSError(errno.ENOSPC, "No space left on device"), None),
        (ValueError("the label 'out of memory' is unknown"), None),
    ],
)
def test_what_counts_as_out_of_memory(error, on_gpu):
    assert (is_out_of_memory(error), is_out_of_gpu_memory(error)) == (on_gpu is not None, bool(on_gpu))


def test_the_traceback_that_data_parallel_puts_in_its_message_is_left_out():
    try:
        raise torch.OutOfMemoryError(ALLOCATOR + STATISTICS)
    except RuntimeError:
        wrapper = ExceptionWrapper(where="in replica 1 on device 1")
    with (
        pytest.raises(torch.OutOfMemoryError) as caught,
        memory.memory_advice(Setup(devices=("cuda:0",)), "now", "Do."),
    ):
        wrapper.reraise()
    message = out_of_memory_message(caught.value)
    assert message.startswith("Memory ran out on the GPU now. Do. If nvidia-smi") and message.endswith(ALLOCATOR)
    assert "\n" not in message


def test_the_keys_for_a_gpu_are_not_offered_when_the_host_runs_out():
    worker = Setup(replicas=2, devices=("cuda:1",))
    with pytest.raises(MemoryError) as caught, memory.memory_advice(worker, "now", "Lower batch_size."):
        raise MemoryError
    message = out_of_memory_message(caught.value)
    assert "on the host" in message and "fewer replicas" in message and "batch_size" not in message


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(ALLOCATOR), MemoryError("full")])
def test_a_program_catches_the_very_error_that_was_raised(error, lab, monkeypatch):
    def exhausted(*_):
        raise error

    monkeypatch.setattr(MultiTaskModel, "forward", exhausted)
    with pytest.raises(type(error)) as caught:
        lab.run(RUN)
    assert caught.value is error and len(error.__notes__) == 1
    assert error.__notes__[0] in lab.log() and "Traceback" not in lab.log()


@pytest.mark.parametrize("devices", ["strategy = single", "strategy = dp, replicas = 2"])
def test_the_advice_for_training_and_validation_lets_the_run_resume(devices, lab, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        exhaust_memory_in(patch, training=True)
        assert "in training (mood, step 1 of target-mood)" in only_message(lab.arguments(RUN, devices), capsys)
    with monkeypatch.context() as patch:
        exhaust_memory_in(patch, training=False)
        message = only_message(lab.arguments(RUN, devices), capsys)
    assert "in a validation of mood. To resume this run, repeat the command with a batch_size below 4" in message
    lab.run(RUN, "batch_size = 2, accumulation_steps = 2, gradient_checkpointing = 1")
    assert "Resuming target-mood at step 2" in lab.log()


def test_the_final_evaluation_and_predict(lab, monkeypatch, capsys):
    lab.run(RUN, "do_full_eval = 0")
    exhaust_memory_in(monkeypatch, training=False)
    assert "in the evaluation of mood" in only_message(lab.arguments(RUN), capsys)
    for command in ("predict", "evaluate"):
        arguments = [command, str(lab.run_dir()), "--input", str(lab.data / "mood/val.tsv"), "-o", "cuda = -1"]
        assert "predicting mood. As an override, set a batch_size below 4" in only_message(arguments, capsys)


GPU, GPU_SHARDS = Setup(devices=("cuda:0",)), Setup(devices=("cuda:0",), shards=4, precision="bf16")
CPU_SHARDS = Setup(shards=4, threads=8)


@pytest.mark.parametrize(
    ("stage", "setup", "overrides", "same_run", "new_run"),
    [
        ("training", GPU, "", "batch_size gradient_checkpointing precision cuda", "max_length lora"),
        ("training", GPU, "batch_size = 1, gradient_checkpointing = 1, lora = 1", "precision", "max_length"),
        ("training", GPU_SHARDS, "", "gradient_checkpointing", "shards max_length lora"),
        ("training", CPU_SHARDS, "", "gradient_checkpointing OMP_NUM_THREADS", "shards max_length lora"),
        ("evaluation", GPU, "", "batch_size precision", "max_length"),
        ("evaluation", GPU_SHARDS, "", "", "max_length"),
        ("prediction", GPU, "", "batch_size max_length precision cuda", ""),
        ("prediction", CPU_SHARDS, "", "shards batch_size max_length OMP_NUM_THREADS", ""),
    ],
)
def test_only_the_keys_that_help_are_named(stage, setup, overrides, same_run, new_run, lab):
    config = load_config(lab.config, [RUN, overrides])
    arguments = setup, create_tasks(config)["mood"], *[config.encoder] * (stage == "training")
    first, _, second = getattr(memory, f"for_{stage}")(*arguments).partition("new run_name")
    keys = "batch_size|gradient_checkpointing|precision|cuda|shards|max_length|lora|replicas|OMP_NUM_THREADS"
    assert [" ".join(re.findall(keys, part)) for part in (first, second)] == [same_run, new_run]


@pytest.mark.gpu
def test_on_a_gpu(lab, monkeypatch):
    monkeypatch.setattr(MultiTaskModel, "forward", lambda *_: torch.empty(1 << 40, device="cuda"))
    with pytest.raises(torch.OutOfMemoryError) as caught:
        nlpmt.run(lab.config, [RUN, "cuda = [0, 0], strategy = dp"])
    message = out_of_memory_message(caught.value)
    assert "on the GPU in training" in message and "gradient_checkpointing = 1" in message and "\n" not in message
