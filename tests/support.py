"""Tiny models and tasks, made on the spot, and short ways to run them."""

import json
import os
import random
import signal
import string
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

import nlpmt
from nlpmt.config import EncoderOptions
from nlpmt.model.backbone import Backbone
from nlpmt.training.checkpoints import CheckpointStore
from nlpmt.training.trainer import Trainer

ROOT = Path(__file__).parents[1]
ARCHITECTURES = ("bert", "distilbert", "roberta", "albert", "modernbert", "gpt2")

GOOD, BAD = ["good", "great", "fine"], ["bad", "awful", "poor"]
PLAIN = "the a film book meal was is very quite not and but we saw it cat dog sat on mat".split()  # noqa: SIM905


def wordpiece_tokenizer(lowercase=True, words=GOOD + BAD + PLAIN, types=True):
    """Whole words for the vocabulary above, and single characters for any other ASCII."""
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    characters = string.ascii_letters + string.digits + string.punctuation
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words, *characters, *(f"##{c}" for c in characters)]
    core = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(dict.fromkeys(pieces))}, unk_token="[UNK]"))
    core.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    core.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    core.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    special = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
    inputs = ["input_ids", *["token_type_ids"] * types, "attention_mask"]
    return PreTrainedTokenizerFast(tokenizer_object=core, model_input_names=inputs, **special)


def byte_tokenizer(roberta, **special):
    """Byte-level BPE: in RoBERTa's frame, or like GPT-2 with no special token added and no padding token."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    reserved = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=360, special_tokens=reserved, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator([" " + " ".join(GOOD + BAD + PLAIN)], trainer)
    if roberta:
        core.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
        special = {"cls_token": "<s>", "sep_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
        special["mask_token"] = "<mask>"
    return PreTrainedTokenizerFast(tokenizer_object=core, model_input_names=["input_ids", "attention_mask"], **special)


def build_model(folder, architecture="bert", tokenizer=None, **changes):
    """Save a random model of 2 layers, width 32 and 512 positions, with its LM head and with dropout on."""
    import transformers

    if tokenizer is None and architecture in ("roberta", "xlm-roberta", "gpt2", "mpnet", "bart"):
        tokenizer = byte_tokenizer(architecture != "gpt2", eos_token="</s>")
    tokenizer = tokenizer or wordpiece_tokenizer(types=architecture in ("bert", "albert", "deberta-v2"))
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 512}
    dropouts = {"attention_dropout": 0.1, "embedding_dropout": 0.1, "mlp_dropout": 0.1}
    relative = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_biased_input": False}
    t5 = {"d_kv": 16, "d_ff": 64, "num_decoder_layers": 1, "decoder_start_token_id": 0}
    sizes |= {
        "distilbert": {"hidden_dim": 64},
        "roberta": {"intermediate_size": 64, "max_position_embeddings": 514, "type_vocab_size": 1},
        "albert": {"intermediate_size": 64, "embedding_size": 16, "hidden_dropout_prob": 0.1}
        | {"attention_probs_dropout_prob": 0.1},
        "modernbert": {"intermediate_size": 64, "local_attention": 8, "classifier_pooling": "mean", **dropouts}
        | {"cls_token_id": 2, "sep_token_id": 3},
        "gpt2": {},
        "deberta": {"intermediate_size": 64, "pooler_hidden_size": 32, "max_relative_positions": 16, **relative},
        "deberta-v2": {"intermediate_size": 64, "pooler_hidden_size": 32, "position_buckets": 4, **relative}
        | {"share_att_key": True, "norm_rel_ebd": "layer_norm"},
        "t5": t5,
        "mt5": t5,
        "bart": {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64, "decoder_layers": 1, "decoder_attention_heads": 2},
        "qwen3": {"intermediate_size": 64, "num_key_value_heads": 1, "head_dim": 16, "attention_dropout": 0.1},
        "xlnet": {"d_inner": 64, "d_head": 16},
    }.get(architecture, {"intermediate_size": 64})
    if architecture in ("t5", "mt5", "xlnet"):
        del sizes["max_position_embeddings"]
    ids = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id, "bos_token_id": 0, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(architecture, **sizes | ids | {"initializer_range": 0.1} | changes)
    kinds = {"bert": "PreTraining", "albert": "PreTraining", "gpt2": "CausalLM", "llama": "CausalLM"}
    kinds |= {"xlnet": "CausalLM", "qwen3": "CausalLM", "t5": "Seq2SeqLM", "mt5": "Seq2SeqLM"}
    kinds |= dict.fromkeys(("gemma2", "cohere", "granite"), "CausalLM")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = getattr(transformers, f"AutoModelFor{kinds.get(architecture, 'MaskedLM')}").from_config(config)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def backbone(folder, **options):
    return Backbone(EncoderOptions(input_module=str(folder), **options))


def sentences(count, seed):
    """Pairs of a sentence of 2 to 12 words and its mood, which one word in it gives away."""
    chance = random.Random(seed)
    for number in range(count):
        words = chance.choices(PLAIN, k=chance.randint(1, 11))
        words.insert(chance.randint(0, len(words)), chance.choice(GOOD if number % 2 else BAD))
        yield " ".join(words), "pos" if number % 2 else "neg"


def write_tsv(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [header, *rows] if header else rows
    path.write_text("".join("\t".join(map(str, line)) + "\n" for line in lines), encoding="utf-8")
    return path


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


class Lab:
    """A folder with a config and three toy tasks: `mood` and `echo` classify, and `size` is a regression on pairs."""

    def __init__(self, folder, model):
        self.folder, self.data = folder, folder / "data"
        for task, seed, sizes in (("mood", 1, (22, 9)), ("echo", 2, (14, 7)), ("size", 3, (11, 6))):
            for split, count in zip(("train", "val"), sizes, strict=True):
                rows = [(text, mood, mood, len(text.split()) / 6) for text, mood in sentences(count, f"{seed}{split}")]
                write_tsv(self.data / task / f"{split}.tsv", ("text", "other", "label", "score"), rows)
        self.config = folder / "lab.conf"
        self.config.write_text(f"""
            project_dir = "{folder / "runs"}", data_dir = "{self.data}", input_module = "{model}"
            run_name = run, cuda = -1, batch_size = 4, lr = 1e-3, max_epochs = 2
            tasks {{
              mood {{ kind = classification, train = mood/train.tsv, val = mood/val.tsv, text = text, label = label }}
              echo {{ kind = classification, train = echo/train.tsv, val = echo/val.tsv, text = text, label = label }}
              size {{ kind = regression, train = size/train.tsv, val = size/val.tsv, text = text, text_b = other }}
            }}
            tasks.size.label = score
        """)

    def run(self, *overrides):
        return nlpmt.run(self.config, overrides)

    def arguments(self, *overrides):
        return ["--config", str(self.config), *(part for text in overrides for part in ("--overrides", text))]

    def plugin(self, source, name="plugin"):
        """Write a plugin, and return the override that loads it."""
        path = self.folder / f"{name}.py"
        path.write_text(source, encoding="utf-8")
        return f'plugins = ["{path}"]'

    def run_dir(self, run="run"):
        return self.folder / "runs" / "lab" / run

    def store(self, run="run", phase="pretrain"):
        return CheckpointStore(self.run_dir(run) / "checkpoints" / phase)

    def tensors(self, run="run", phase="pretrain", file="model", step=None):
        """The tensors of a checkpoint; by default, of the last."""
        store = self.store(run, phase)
        return load_file(store.at(store.steps()[-1] if step is None else step).folder / f"{file}.safetensors")

    def predictions(self, task, run="run", split="val"):
        return read_lines(self.run_dir(run) / "predictions" / f"{task}_{split}.jsonl")

    def log(self, run="run"):
        return (self.run_dir(run) / "log.log").read_text(encoding="utf-8")


def assert_same_tensors(first, second, tolerance=0.0):
    assert first.keys() == second.keys()
    torch.testing.assert_close(first, second, atol=tolerance, rtol=0)


def assert_same_predictions(first, second, tolerance=1e-4):
    """Equal prediction lines, but for the rounding of their floats."""
    if isinstance(first, dict):
        assert first.keys() == second.keys()
        first, second = list(first.values()), [second[key] for key in first]
    if isinstance(first, list):
        for one, other in zip(first, second, strict=True):
            assert_same_predictions(one, other, tolerance)
    else:
        assert abs(first - second) <= tolerance if isinstance(first, float) else first == second


@contextmanager
def stopped_at_step(step):
    """The run inside is told to stop during this step of its training, and leaves a checkpoint."""
    original, calls = Trainer._lr_factor, []

    def stopping(trainer, updates_made):
        if updates_made == step - 1 and not calls:
            calls.append(os.kill(os.getpid(), signal.SIGTERM))
        return original(trainer, updates_made)

    with mock.patch.object(Trainer, "_lr_factor", stopping), pytest.raises(nlpmt.Interrupted):
        yield
