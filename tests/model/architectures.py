"""Generates the table in docs/models.md from tiny random models: `python -m tests.model.architectures`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from nlpmt.batch import cut
from nlpmt.inference.conversion import stock_model
from nlpmt.model import ForwardSpec
from nlpmt.model.backbone import quiet_transformers
from nlpmt.model.classifiers import token_scorer
from nlpmt.runs.stock_models import TOLERANCE
from nlpmt.tasks.hf_export import ExportForm, NotExportable
from tests import support
from tests.model.test_encoder import Toy, build

PAGE = support.ROOT / "docs" / "models.md"
MARKER = "<!-- The rest of this page is generated: python -m tests.model.architectures -->"
FAMILIES = {
    "albert": "ALBERT",
    "bart": "BART's encoder",
    "bert": "BERT, MiniLM, E5",
    "deberta": "DeBERTa",
    "deberta-v2": "DeBERTa-v2 and v3",
    "distilbert": "DistilBERT",
    "electra": "ELECTRA",
    "gpt2": "GPT-2",
    "llama": "Llama",
    "modernbert": "ModernBERT",
    "mpnet": "MPNet",
    "mt5": "mT5's encoder",
    "roberta": "RoBERTa",
    "t5": "T5's and Flan-T5's encoder",
    "xlm": "XLM",
    "xlm-roberta": "XLM-R",
    "xlnet": "XLNet",
}


@torch.no_grad()
def row(architecture, folder, cache):
    model, batch = build(folder, cache)
    backbone, encoder = support.backbone(folder), model.encoder

    def logits(parts):
        return torch.cat([model(shard, ForwardSpec("toy", 7)).outputs["logits"] for shard in cut(batch, parts)])

    def exports(auto_class, head, expected):
        form = ExportForm(auto_class, None, (), None, 0, {"num_labels": 3})
        try:
            stock = stock_model(backbone, encoder, head.eval(), form).eval()
        except NotExportable:
            return False
        found = stock(input_ids=next(iter(batch["input_ids"]))[None]).logits[0]
        return torch.allclose(found, expected, atol=TOLERANCE)

    model.train()
    keyed = not encoder.uses_global_rng and torch.allclose(logits(1), logits(3), atol=TOLERANCE)
    model.eval()
    sequences = exports("AutoModelForSequenceClassification", model.branch("toy").head, logits(1)[0])
    tagger = token_scorer(backbone, Toy().options.head, 3).eval()
    vectors = encoder._probe({name: column[:1] for name, column in batch.items()}, encoder.packed)
    tokens = exports("AutoModelForTokenClassification", tagger, tagger(vectors))
    answers = ["yes" if answer else "no" for answer in (encoder.packed, keyed, sequences, tokens)]
    return f"| {' | '.join([FAMILIES[architecture], f'`{architecture}`', *answers])} |"


def table(tiny_model, cache):
    """`tiny_model` gives the folder of an architecture."""
    header = ["| Models | `model_type` | Packed | Keyed | Exports classifiers | Exports taggers |", "|---" * 6 + "|"]
    return "\n".join([MARKER, "", *header, *(row(name, tiny_model(name), cache) for name in FAMILIES), ""])


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, quiet_transformers():
        generated = table(lambda name: support.build_model(Path(scratch, name), name), Path(scratch))
    PAGE.write_text(PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + generated, encoding="utf-8")
