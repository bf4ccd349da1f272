"""The published recipe is the same run here and under transformers' Trainer, once chance is taken out of both."""

import pytest
import torch
import transformers

import nlpmt
from nlpmt import cli
from tests import support
from tests.benchmarks import samples

RECIPE = support.ROOT / "benchmark/published.conf"
EPOCHS, RATE = 6, 2e-3


@pytest.mark.parametrize("task", ["sts-b", "rte"])
def test_the_same_start_gives_the_same_predictions(task, tmp_path):
    """There is no dropout, and a batch holds all of the training data, so its order does not matter."""
    samples.write_samples(tmp_path / "data")
    model = support.build_model(tmp_path / "model", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    common = f"""project_dir = "{tmp_path}", exp_name = runs, data_dir = "{tmp_path}/data", input_module = "{model}"
        target_tasks = {task}, dropout = 0, cuda = -1, write_preds = train,val"""
    nlpmt.run(RECIPE, [common, "run_name = start, max_steps = 1, lr = 1e-30"])
    nlpmt.run(RECIPE, [common, f"run_name = end, max_epochs = {EPOCHS}, lr = {RATE}"])
    assert cli.main(["export", str(tmp_path / "runs/start"), "--to", str(tmp_path / "start")]) == 0

    stock = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "start")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)

    def lines(run, split):
        return support.read_lines(tmp_path / f"runs/{run}/predictions/{task}_{split}.jsonl")

    def dataset(split):
        return [
            {
                **tokenizer(line["text"], line["text_b"]),
                "label": stock.config.label2id.get(line["label"], line["label"]),
            }
            for line in lines("start", split)
        ]

    def outputs(run):
        rows = [line["probabilities"].values() if task == "rte" else [line["prediction"]] for line in lines(run, "val")]
        return torch.tensor([list(row) for row in rows])

    arguments = transformers.TrainingArguments(
        tmp_path / "trainer",
        per_device_train_batch_size=32,
        learning_rate=RATE,
        num_train_epochs=EPOCHS,
        use_cpu=True,
        save_strategy="no",
        report_to="none",
    )
    trainer = transformers.Trainer(stock, arguments, train_dataset=dataset("train"), processing_class=tokenizer)
    trainer.train()
    logits = torch.from_numpy(trainer.predict(dataset("val")).predictions)
    torch.testing.assert_close(outputs("end"), logits.softmax(-1) if task == "rte" else logits, atol=1e-4, rtol=0)
    assert (outputs("end") - outputs("start")).abs().max() > 0.01
