import pytest
import torch

from nlpmt import cli
from tests import support


@pytest.fixture
def notes(lab, monkeypatch, capsys):
    """The notes of a dry run on eight mock GPUs. Each example has 64 tokens."""
    rows = [(" ".join(["good"] * 62), ("pos", "neg")[number % 2]) for number in range(256)]
    support.write_tsv(lab.data / "mood/train.tsv", ("text", "label"), rows)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)

    def dry_run(overrides, capability=9):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: (capability, 0))
        assert (
            cli.main([*lab.arguments("target_tasks = mood, cuda = auto, batch_size = 32", overrides), "--dry-run"]) == 0
        )
        return "".join(line for line in capsys.readouterr().out.splitlines() if line.startswith("Note: "))

    return dry_run


def test_fp32_on_tensor_cores(notes):
    assert "tensor cores idle. For speed, set precision = bf16, or tf32" in notes("cuda = 0")
    assert "set precision = fp16" in notes("cuda = 0", capability=7)
    assert not notes("cuda = 0", capability=6) and not notes("cuda = 0, precision = tf32")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("", ["each of the 8 replicas gets about 4 examples (256 tokens)", "set replicas = 2"]),
        ("cuda = [0, 1, 2, 3]", ["4 replicas gets about 8 examples (512 tokens)", "list 2 in cuda"]),
        ("accumulation_steps = 4", ["4 examples", "Raise batch_size and lower accumulation_steps"]),
        ("shards = 8, cuda = 0", ["each of the 8 shards gets about 4 examples", "set shards = 2"]),
        ("replicas = 2", []),
        ("batch_size = 128", []),
        ("batch_size = 1, cuda = 0", []),
        ("cuda = -1, replicas = 8", []),
    ],
)
def test_small_shards(overrides, expected, notes):
    found = notes(f"precision = bf16, {overrides}")
    assert bool(found) == bool(expected) and all(part in found for part in expected), found


def test_a_run_logs_them(lab, monkeypatch):
    monkeypatch.setattr("nlpmt.runs.phases.speed_hints", lambda *_: ["100% idle."])
    lab.run("target_tasks = mood, max_steps = 1")
    assert "100% idle." in lab.log()
