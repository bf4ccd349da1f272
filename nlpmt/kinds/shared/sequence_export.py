"""The export form of the kinds whose head is that of `AutoModelForSequenceClassification`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from nlpmt.data import Example, Tokenizer
from nlpmt.model.stock import fine_tuned_for
from nlpmt.tasks import Task, hf_export
from nlpmt.tasks.hf_export import ExportForm, probe_pairs, probe_text, probe_texts
from nlpmt.tasks.inputs.fields import Fields

_LONGEST_PROBE = 1024


def problem_types(config: Any) -> tuple[str, ...]:
    """What a saved sequence classifier may have learnt. One that does not say is judged by its number of outputs."""
    if fine_tuned_for(config) != "SequenceClassification":
        return ()
    if config.num_labels == 1:
        return ("regression",) if config.problem_type in (None, "regression") else ()
    either = ("single_label_classification", "multi_label_classification")
    return tuple(name for name in either if config.problem_type in (None, name))


def sequence_form(
    task: Task, head: Any, cls: type, tokenizer: Tokenizer, names: Sequence[str], problem_type: str
) -> ExportForm:
    hf_export.require_head(head, cls)

    def ask(model: Any, stock: Any, example: Example) -> Tensor:
        return model(**stock(example.text, example.text_b, truncation=True, return_tensors="pt")).logits[0]

    paired, limit, notes = Fields(task).paired, tokenizer.max_length, []
    probes = [*(() if paired else probe_texts(tokenizer)), *(() if paired is False else probe_pairs(tokenizer))]
    if paired is False:
        limit = hf_export.longest_input(tokenizer)
    elif tokenizer.field_limit and tokenizer.field_limit < tokenizer.room(1):
        notes.append(
            f"The run cuts each text to {tokenizer.field_limit} tokens (max_seq_len), which no tokenizer setting can "
            "express. Cut longer texts first, or they are read further than in the run."
        )
    if limit <= _LONGEST_PROBE and not notes:
        probes.append(Example(text=probe_text(limit), text_b=probe_text(limit + 5, 4) if paired else None))
    config = hf_export.label_config(names) | hf_export.pooling_config(head) | {"problem_type": problem_type}
    auto_class, scale = "AutoModelForSequenceClassification", getattr(head, "scale", 1.0)
    return ExportForm(auto_class, "text-classification", probes, ask, limit, config, scale, notes=notes)
