import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file

from nlpmt import UserError
from nlpmt.config import LoraOptions
from nlpmt.runs.dry_run import dry_run
from nlpmt.runs.entry import load_config
from tests import support
from tests.model.test_encoder import build, step

RUN = "pretrain_tasks = mood, target_tasks = echo, lora { rank = 2, alpha = 6 }, select = last"


def with_trained_adapters(folder, cache, **options):
    model, batch = build(folder, cache, lora=LoraOptions(rank=2), **options)
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data = torch.randn(weight.shape, generator=generator) / 50
    return model, batch


@pytest.mark.parametrize("architecture", support.ARCHITECTURES)
def test_packed_padded_sharded_and_merged_agree(architecture, tiny_model, tmp_path):
    folder = tiny_model(architecture)
    model, batch = with_trained_adapters(folder, tmp_path)
    expected = step(model.train(), batch)
    assert model.encoder.packed and not model.encoder.uses_global_rng
    assert {"lora_" in name for name in expected if name.startswith("encoder")} == {True}
    support.assert_same_tensors(step(model, batch, parts=3), expected, 2e-5)
    padded, _ = with_trained_adapters(folder, tmp_path, packing="off", gradient_checkpointing=True)
    support.assert_same_tensors(step(padded.train(), batch), expected, 2e-5)

    stock, ids = transformers.AutoModel.from_pretrained(folder), batch["input_ids"][1:2].values[None]
    pretrained = stock(ids).last_hidden_state[0]
    assert not stock.load_state_dict(model.encoder.merged().state_dict(), strict=False).unexpected_keys
    adapted = model.encoder.eval()._probe({name: column[1:2] for name, column in batch.items()}, packed=True)
    torch.testing.assert_close(stock(ids).last_hidden_state[0], adapted, atol=1e-4, rtol=0)
    assert (pretrained - adapted).abs().max() > 0.01


@pytest.mark.usefixtures("forked_workers")
def test_checkpoints_hold_only_what_was_trained_under_every_strategy(lab, tiny_model):
    lab.run(RUN, "lora.targets = [query, value]")
    tensors = lab.tensors(phase="target-echo")
    adapters = [tensor for name, tensor in tensors.items() if name.startswith("encoder.")]
    assert sum(tensor.numel() for tensor in adapters) == 2 * 2 * (2 * 32 + 32 * 2) and all(t.any() for t in adapters)
    kept, source = (load_file(folder / "model.safetensors") for folder in (lab.run_dir() / "encoder", tiny_model()))
    assert all(torch.equal(tensor, source[f"bert.{name}"]) for name, tensor in kept.items()) and len(kept) > 30
    for strategy in ("dp", "ddp"):
        lab.run(RUN, f"lora.targets = [query, value], strategy = {strategy}, replicas = 2, run_name = {strategy}")
        support.assert_same_predictions(lab.predictions("echo", strategy), lab.predictions("echo"), 1e-5)


def test_adapters_are_loaded_only_onto_what_they_were_trained_on(lab, tiny_model):
    own = lab.run(RUN)["tasks"]["echo"]["val"]["metrics"]
    again = f'run_name = again, do_pretrain = 0, do_target_task_training = 0, load_eval_checkpoint = "{lab.run_dir()}"'
    other = support.build_model(shutil.copytree(tiny_model(), lab.folder / "other"), initializer_range=0.2)
    for change, message in (
        ("lora.alpha = 7", "alpha = 6.*alpha = 7"),
        ("lora = 0", "export"),
        (f'input_module = "{other}"', "trained on the weights of"),
    ):
        with pytest.raises(UserError, match=message):
            lab.run(RUN, again, change)
    assert (
        lab.run(RUN, again, f'input_module = "{lab.run_dir() / "encoder"}"')["tasks"]["echo"]["val"]["metrics"] == own
    )
    assert load_config(lab.run_dir() / "params.conf").encoder.lora == LoraOptions(rank=2, alpha=6)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("lora.targets = [query, valeu]", "Did you mean 'value'"),
        ("lora.rnak = 4", "Did you mean 'rank'"),
        ("lora = 8", "must be 0, 1 or a block"),
        ("lora.alpha = 0", "lora.alpha must be"),
    ],
)
def test_a_mistake_is_named(setting, message, lab):
    with pytest.raises(UserError, match=message):
        dry_run(load_config(lab.config, [RUN, setting]))


def test_frozen_adapters_are_named_in_the_log(lab):
    lab.run(RUN, "transfer_paradigm = frozen")
    assert "No adapter is trained" in lab.log()


@pytest.mark.parametrize(("text", "on"), [("lora = 1", True), ("lora {}", True), ("lora.rank = 0", False), ("", False)])
def test_switching_it_on_and_off(text, on):
    assert load_config([], ["target_tasks = rte", text]).encoder.lora == (LoraOptions() if on else None)
