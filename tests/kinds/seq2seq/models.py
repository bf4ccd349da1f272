"""Tiny encoder-decoder models with dropout on, toy data for them, and what stock transformers makes of both."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import decoders, processors

from tests import support

_T5 = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 1}
_BART = {"d_model": 32, "max_position_embeddings": 128, "init_std": 0.3, "decoder_start_token_id": 2}
_BART |= {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "attention_heads")}
_BART |= {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64, "attention_dropout": 0.1, "activation_dropout": 0.1}
CONFIGS = {
    "t5": ("t5", _T5 | {"initializer_factor": 1.5}),
    "flan": ("t5", _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "mt5": ("mt5", _T5),
    "bart": ("bart", _BART | {"decoder_layerdrop": 0.2}),
    "pegasus": ("pegasus", _BART | {"scale_embedding": True, "decoder_start_token_id": 1, "init_std": 0.5}),
    "marian": ("marian", _BART | {"scale_embedding": True, "decoder_start_token_id": 1}),
}


def build(folder, name):
    """`flan` and `mt5` have an output layer of their own. The others tie it, and BART's like add a bias."""
    tokenizer = support.byte_tokenizer(True)
    tokenizer.eos_token, core = "</s>", tokenizer.backend_tokenizer
    core.decoder = decoders.ByteLevel()
    if name != "bart":
        core.post_processor = processors.TemplateProcessing("$A </s>", "$A </s> $B </s>", [("</s>", 2)])
    model_type, sizes = CONFIGS.get(name, (name, _BART))
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(model_type, **sizes | ids)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = transformers.AutoModelForSeq2SeqLM.from_config(config)
        if hasattr(model, "final_logits_bias"):
            model.final_logits_bias.normal_(0, 0.3)[:, : 5 + 256] -= 20  # random texts are of the data's words
            model.generation_config.forced_eos_token_id = 2
        model.save_pretrained(folder)
        if name in ("flan", "mt5"):
            own = {"lm_head.weight": 0.2 * torch.randn(len(tokenizer), 32)}
            save_file(load_file(folder / "model.safetensors") | own, folder / "model.safetensors", {"format": "pt"})
            edit(folder / "config.json", tie_word_embeddings=False)
    tokenizer.save_pretrained(folder)
    return folder


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def rows(count, seed):
    """Sources and targets. Every third source has a second reference, at the end."""
    first = [(text, " ".join([*text.split()[::-1], "was", mood])) for text, mood in support.sentences(count, seed)]
    return [*first, *((text, f"we saw {text}") for text, _ in first[::3])]


def references(pairs):
    found = {}
    for source, target in pairs:
        found.setdefault(source, []).append(target)
    return found


class Stock:
    """transformers alone, on one text at a time."""

    def __init__(self, folder):
        self.model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def loss(self, pairs, prefix=""):
        inputs = [self.tokenizer(prefix + source, text_target=target, return_tensors="pt") for source, target in pairs]
        counts = [own["labels"].numel() for own in inputs]
        return sum(self.model(**own).loss * count for own, count in zip(inputs, counts, strict=True)) / sum(counts)

    def texts(self, sources, prefix="", **settings):
        inputs = (self.tokenizer(prefix + source, return_tensors="pt") for source in sources)
        found = (self.model.generate(**own, **settings)[0] for own in inputs)
        return [self.tokenizer.decode(ids, skip_special_tokens=True) for ids in found]


def lab_in(folder, model):
    """A lab with the further task `say`."""
    lab = support.Lab(folder, model)
    for split, count in (("train", 9), ("val", 4)):
        support.write_tsv(lab.data / f"say/{split}.tsv", ("source", "target"), rows(count, split))
    with lab.config.open("a") as file:
        file.write("""
            tasks.say { kind = seq2seq, train = say/train.tsv, val = say/val.tsv, prefix = "say: ", max_new_tokens = 6 }
            pretrain_tasks = say, max_epochs = 1, warmup_ratio = 0
        """)
    return lab
