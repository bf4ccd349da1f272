"""Adds to an out-of-memory error the keys that would help, as a note. Its type stays, so that callers can catch it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from nlpmt.config import EncoderOptions
from nlpmt.errors import MEMORY_NOTE, is_out_of_gpu_memory, is_out_of_memory
from nlpmt.parallel import Setup
from nlpmt.tasks import Task

Keys = Mapping[str, bool]
"""Changes of the config, and whether each would help in this run."""

_SHORTER, _SMALLER = "a lower max_length", "a smaller input_module"


@contextmanager
def memory_advice(setup: Setup, during: str, advice: str = "") -> Iterator[None]:
    """`advice` is for the memory of the device that computes. Of nested blocks, the innermost adds its note."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error) and not any(MEMORY_NOTE in note for note in getattr(error, "__notes__", ())):
            on_gpu = is_out_of_gpu_memory(error)
            if not advice or on_gpu != (setup.device_type == "cuda"):
                fewer = not on_gpu and len(setup.devices) < setup.replicas  # each is a process, with its own weights
                advice = _listed("It takes", {"more free memory": True, "fewer replicas": fewer, _SMALLER: True})
            if on_gpu:
                advice += " If nvidia-smi shows another program on that GPU, choose a free one with cuda."
            error.add_note(f"{MEMORY_NOTE} on the {'GPU' if on_gpu else 'host'} {during}. {advice}")
        raise


def for_training(setup: Setup, task: Task, encoder: EncoderOptions) -> str:
    batch_size, finetunes = task.options.batch_size, encoder.transfer_paradigm != "frozen"
    return _for_a_run(
        resumable={
            **_smaller_batches(setup, batch_size),
            "gradient_checkpointing = 1": finetunes and not encoder.gradient_checkpointing,
            **_on_this_device(setup),
            "more GPUs in cuda": setup.device_type == "cuda" and not setup.shards and setup.replicas < batch_size,
        },
        defining={
            f"more shards than {setup.shards}": bool(setup.shards),
            _SHORTER: True,
            "lora = 1": finetunes and not encoder.lora,
            _SMALLER: True,
        },
    )


def for_evaluation(setup: Setup, task: Task) -> str:
    """With `shards`, a shard of an evaluation has a fixed number of tokens, so more of them would not help."""
    resumable = {**_smaller_batches(setup, task.options.batch_size), **_on_this_device(setup)}
    return _for_a_run(resumable, {_SHORTER: True, _SMALLER: True})


def for_prediction(setup: Setup, task: Task) -> str:
    batch_size = task.options.batch_size
    overrides = {
        f"a batch_size below {batch_size}": not setup.shards and batch_size > 1,
        "shards = none with a low batch_size": bool(setup.shards),
        _SHORTER: True,
        **_on_this_device(setup),
        "cuda = -1": setup.device_type == "cuda",
    }
    return _listed("As an override, set", overrides)


def _smaller_batches(setup: Setup, batch_size: int) -> Keys:
    change = f"a batch_size below {batch_size} (raise accumulation_steps to keep their product)"
    return {change: not setup.shards and batch_size > 1}


def _on_this_device(setup: Setup) -> Keys:
    on_gpu = setup.device_type == "cuda"
    return {
        "precision = bf16 or fp16": on_gpu and setup.precision in ("fp32", "tf32"),
        "fewer replicas": not on_gpu and setup.replicas > 1,
        f"OMP_NUM_THREADS below {setup.threads}": not on_gpu and min(setup.shards or 1, setup.threads or 1) > 1,
    }


def _for_a_run(resumable: Keys, defining: Keys) -> str:
    resume = _listed("To resume this run, repeat the command with", resumable)
    return f"{resume} {_listed('Another run, under a new run_name, can have', defining)}".lstrip()


def _listed(opening: str, keys: Keys) -> str:
    *others, last = [change for change, helps in keys.items() if helps] or [""]
    return last and f"{opening} {'; '.join([*others, f'or {last}']) if others else last}."
