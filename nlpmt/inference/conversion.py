"""Moves trained weights into a stock transformers model, and measures whether it then gives the run's outputs."""

import copy
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from nlpmt.batch import Batch, model_inputs
from nlpmt.data import Example, Features, Tokenizer
from nlpmt.data.dataset import Dataset, write_dataset
from nlpmt.inference.stored import StoredRun
from nlpmt.model import Backbone, Encoder, ForwardSpec
from nlpmt.model.layout import Layout
from nlpmt.model.randomness import DropoutKeys, using_keys
from nlpmt.model.stock import encoder_of, is_encoder_decoder, random_model
from nlpmt.tasks import Task
from nlpmt.tasks.hf_export import ExportForm, NotExportable, probe_texts

TOLERANCE = 1e-4  # of an output, or of 1 if that is more
_CPU = torch.device("cpu")


def encoder_form(backbone: Backbone, tokenizer: Tokenizer) -> ExportForm:
    """The encoder alone, which is judged by the vectors that the run's heads read."""
    top, whole = backbone.top_layer, backbone.top_layer == backbone.config.num_hidden_layers
    mode = backbone.options.transformers_output_mode

    def ask(model: Any, stock: Any, example: Example) -> Tensor:
        inputs = stock(example.text, return_tensors="pt")
        found = model(**inputs, output_hidden_states=True)
        vectors = (found.last_hidden_state if whole else found.hidden_states[top])[0]
        embedded = model.get_input_embeddings()(inputs["input_ids"][0])
        return {"only": embedded, "cat": torch.cat([vectors, embedded], dim=-1)}.get(mode, vectors)

    return ExportForm(
        "AutoModelForTextEncoding" if is_encoder_decoder(backbone.config) else "AutoModel",
        None if is_encoder_decoder(backbone.config) else "feature-extraction",
        probe_texts(tokenizer),
        ask,
        backbone.max_length,
        per_token=nn.Identity(),
        notes=[] if whole else [f"The run read hidden_states[{top}] (transformers_max_layer)."],
    )


def stock_model(backbone: Backbone, encoder: Encoder, head: nn.Module | None, form: ExportForm) -> Any:
    """The stock model's tensors beyond the encoder are filled with the head's, in order."""
    config = copy.deepcopy(backbone.config)
    # Alone, the encoder keeps the layer above the one that was read, so that no final norm falls on that one.
    if (layers := backbone.top_layer + (head is None)) < config.num_hidden_layers:
        config.num_hidden_layers = layers
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:layers]
    config.problem_type = None
    for key, value in form.config.items():
        if hasattr(config, key):
            setattr(config, key, value)
    try:
        model = random_model(form.auto_class, config, backbone.options.trust_remote_code)
    except ValueError as error:
        raise NotExportable(f"{form.auto_class} has no model for {config.model_type}") from error
    if is_encoder_decoder(backbone.config) and hasattr(model.base_model, "decoder"):
        raise NotExportable(f"{type(model).__name__} runs the decoder too, and the run has only the encoder")
    base = encoder_of(model.base_model)
    if head is None and getattr(base, "pooler", None) is not None:
        base.pooler = None  # the run has none to give, and a random one would pass for trained
    trained = encoder.merged().state_dict()
    base.load_state_dict(trained, strict=False)
    filled = {parameter for name, parameter in base.named_parameters(remove_duplicate=False) if name in trained}
    empty = [parameter for parameter in model.parameters() if parameter not in filled]
    shared = set(encoder.parameters())
    own = [parameter for parameter in (head.parameters() if head else ()) if parameter not in shared]
    if [parameter.shape for parameter in empty] != [parameter.shape for parameter in own]:
        raise NotExportable(f"its layers are not those of {type(model).__name__}")
    last_layer = max((number for number, parameter in enumerate(own) if parameter.ndim > 1), default=0)
    with torch.no_grad():
        for number, (target, source) in enumerate(zip(empty, own, strict=True)):
            target.copy_(source * form.scale if number >= last_layer else source)
    return model


@torch.no_grad()
def largest_gap(run: StoredRun, task: Task, form: ExportForm, folder: Path) -> float:
    """Load the folder as its user would, and compare it with the run from text to outputs. Raises if they differ."""
    import transformers

    trusted = run.config.encoder.trust_remote_code
    model = getattr(transformers, form.auto_class).from_pretrained(folder, trust_remote_code=trusted).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)
    if not form.probes:
        raise NotExportable("max_length leaves no room for the texts with which an export is checked")
    gaps = []
    for example, expected in zip(form.probes, _outputs(run, task, form), strict=True):
        try:
            found = form.ask(model, tokenizer, example)
        except (ValueError, TypeError, IndexError, RuntimeError, UnboundLocalError) as error:
            raise NotExportable(f"{type(model).__name__} fails on a probe: {error}") from error
        if found.shape != expected.shape:
            raise NotExportable(f"{type(model).__name__} gives other shapes than the run on a probe")
        # In a token's vector, or its scores for a whole vocabulary, rounding goes with the largest entry.
        size = expected.abs() if form.per_token is None else expected.abs().amax(-1, keepdim=True)
        gaps.append(((found - expected).abs() / size.clamp(min=1)).max())
    if not (gap := float(torch.stack(gaps).max())) <= TOLERANCE:
        raise NotExportable(f"the outputs of {type(model).__name__} are off by {gap:.2g} on a probe")
    return gap


def _outputs(run: StoredRun, task: Task, form: ExportForm) -> Iterator[Tensor]:
    model, tokenizer = run.model(task), run.tokenizer(task)
    if form.per_token is None:
        batch = _batch(form, task.encode(form.probes, tokenizer))
        return iter(model(batch, ForwardSpec(task.head_name)).outputs["logits"])
    texts = tokenizer.ids([example.text for example in form.probes])
    batch = _batch(form, [Features([tokenizer.join(ids)]) for ids in texts])
    layout = Layout(batch["sequence_lengths"], _CPU, model.encoder.packed, False)
    with using_keys(DropoutKeys(0, batch["position"], layout)):
        return iter(batch["input_ids"].like(form.per_token(model.encoder(batch, layout)[-1])))


def _batch(form: ExportForm, features: list[Features]) -> Batch:
    with TemporaryDirectory(prefix="nlpmt-") as scratch:
        path = Path(scratch, "probes.arrow")
        data = Dataset(path, write_dataset(path, [(form.probes, features)]))
        return model_inputs(data.batch(range(len(data))), _CPU)
