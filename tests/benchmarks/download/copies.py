"""Made-up rows in the schemas of the hub's copies, each with the examples that its task should then read."""

from typing import NamedTuple

import pyarrow as pa

from tests.benchmarks.download.loopback import class_label, parquet

# All that a table, a line reader or a spreadsheet could mangle.
A = ' "Zoë\tsaid,\r\nnull\u2028\x85\\n 🙂\r'
B = '=1+1 ""NA""\n\n#\ufeff '
GLUE, SUPERGLUE = "nyu-mll/glue", "aps/super_glue"
SPLITS = ("train", "validation", "test")


class Copy(NamedTuple):
    repository: str
    folder: str
    rows: list  # the label of each is a class name if there are `classes`
    expected: list  # for each example, the fields that matter
    classes: tuple = ()
    label: str = "label"
    withheld: object = -1
    splits: tuple = SPLITS
    labelled_test: bool = False
    revision: str = "main"

    def files(self, reverse=False):
        """`reverse` numbers the classes the other way round."""
        classes = self.classes[::-1] if reverse else self.classes
        files = {}
        for split in self.splits:
            rows = [dict(row) for row in self.rows]
            for row in rows:
                if split.startswith("test") and not self.labelled_test:
                    row[self.label] = self.withheld
                elif classes:
                    row[self.label] = classes.index(row[self.label]) if row[self.label] else -1
            table = pa.Table.from_pylist(rows)
            if pa.types.is_floating(table[self.label].type):
                table = table.set_column(table.column_names.index("label"), "label", table["label"].cast(pa.float32()))
            name = f"{split}-00000-of-00001" if self.revision == "main" else f"{split}/0000"
            features = {self.label: class_label(*classes)} if classes else {}
            # The cache keeps one copy of equal files, and would fetch no second split.
            table = table.append_column("split", pa.array([split] * len(rows)))
            files[f"{self.folder}/{name}.parquet"] = parquet(table, **features)
        return files

    def publish(self, hub, reverse=False):
        return hub.publish(self.repository, self.files(reverse), self.revision)


def classified(repository, folder, columns, labels, ids=False, fields=None, expected=None, **more):
    """A row for each class. `labels` has the hub's names in the hub's order, and what the task calls each."""
    texts = dict(zip(columns, (A, B), strict=False))
    first = 7 if ids else 0
    rows = [{**texts, **(fields or {}), "label": name, "idx": idx} for idx, name in enumerate(labels, first)]
    shared = dict(zip(("text", "text_b"), texts.values(), strict=False)) | (expected or {})
    examples = [{**shared, "label": label, "idx": idx} for idx, label in enumerate(labels.values(), first)]
    return Copy(repository, folder, rows, examples, tuple(labels), **more)


def same(*names):
    return {name: name for name in names}


SENTENCES, INFERENCE = ("sentence1", "sentence2"), ("premise", "hypothesis")
TWO_WAY, THREE_WAY = same("entailment", "not_entailment"), same("entailment", "neutral", "contradiction")
TRUTH = {"False": "false", "True": "true"}
MNLI_SPLITS = ("train", "validation_matched", "validation_mismatched", "test_matched", "test_mismatched")
DIAGNOSTIC = {"splits": ("test",), "labelled_test": True}
CHOICES = [A, B, "third", "fourth"]
PASSAGE = "Zoë 🙂 met\tAnn Lee.\n@highlight\nZoë left"
ENTITIES = {"text": ["Zoë", "Ann Lee", "Zoë"], "start": [0, 10, 30], "end": [3, 17, 33]}

COPIES = {
    "cola": classified(GLUE, "cola", ["sentence"], {"unacceptable": "0", "acceptable": "1"}),
    "sst": classified(GLUE, "sst2", ["sentence"], {"negative": "0", "positive": "1"}),
    "mrpc": classified(GLUE, "mrpc", SENTENCES, {"not_equivalent": "0", "equivalent": "1"}, labelled_test=True),
    "qqp": classified(GLUE, "qqp", ["question1", "question2"], {"not_duplicate": "0", "duplicate": "1"}),
    "qnli": classified(GLUE, "qnli", ["question", "sentence"], TWO_WAY),
    "rte": classified(GLUE, "rte", SENTENCES, TWO_WAY),
    "wnli": classified(GLUE, "wnli", SENTENCES, {"not_entailment": "0", "entailment": "1"}),
    "mnli": classified(GLUE, "mnli", INFERENCE, THREE_WAY, splits=MNLI_SPLITS),
    "glue-diagnostic": classified(GLUE, "ax", INFERENCE, THREE_WAY, splits=("test",)),
    "sts-b": Copy(
        GLUE,
        "stsb",
        [{"sentence1": A, "sentence2": B, "label": score, "idx": n} for n, score in enumerate((3.8, 0.0, 4.667))],
        [{"text": A, "text_b": B, "label": score} for score in (3.8, 0.0, 4.667)],
        withheld=-1.0,
    ),
    "boolq": classified(SUPERGLUE, "boolq", ["passage", "question"], TRUTH, ids=True),
    "commitbank": classified(SUPERGLUE, "cb", INFERENCE, same("entailment", "contradiction", "neutral"), ids=True),
    "rte-superglue": classified(SUPERGLUE, "rte", INFERENCE, TWO_WAY, ids=True),
    "broadcoverage-diagnostic": classified(SUPERGLUE, "axb", SENTENCES, TWO_WAY, ids=True, **DIAGNOSTIC),
    "winogender-diagnostic": classified(SUPERGLUE, "axg", INFERENCE, TWO_WAY, ids=True, **DIAGNOSTIC),
    "copa": classified(
        *(SUPERGLUE, "copa", ["premise"], {"choice1": 0, "choice2": 1}, True),
        fields={"choice1": B, "choice2": "rain", "question": "cause"},
        expected={"choices": [B, "rain"], "text_b": "What was the cause of this?"},
    ),
    "wic": classified(
        *(SUPERGLUE, "wic", SENTENCES, TRUTH, True),
        fields={"word": "w", "start1": 2, "start2": 7, "end1": 5, "end2": 9},
        expected={"spans": [[2, 5], [7, 9, 1]]},
    ),
    "winograd-coreference": classified(
        *(SUPERGLUE, "wsc", [], TRUTH, True),
        fields={"text": "Ann Lee\tsaid she\nwon.", "span1_index": 0, "span2_index": 3}
        | {"span1_text": "Ann Lee", "span2_text": "she"},
        expected={"text": "Ann Lee\tsaid she\nwon.", "spans": [[0, 7], [13, 16]]},
    ),
    "multirc": Copy(
        SUPERGLUE,
        "multirc",
        [
            {"paragraph": text, "question": question, "answer": answer, "label": label}
            | {"idx": dict(zip(("paragraph", "question", "answer"), ids, strict=True))}
            for text, question, answer, label, ids in (
                (A, B, "yes", "True", (4, 10, 20)),
                (A, B, "", "False", (4, 10, 21)),
                (A, "why?", B, "True", (4, 11, 22)),
                ("other", "why?", "no", "False", (5, 12, 23)),
            )
        ],
        [
            {"idx": 20, "text": A, "text_b": B, "choices": ["yes"], "label": "1", "group": "4-10"},
            {"idx": 21, "text": A, "text_b": B, "choices": [""], "label": "0", "group": "4-10"},
            {"idx": 22, "text": A, "text_b": "why?", "choices": [B], "label": "1", "group": "4-11"},
            {"idx": 23, "text": "other", "text_b": "why?", "choices": ["no"], "label": "0", "group": "5-12"},
        ],
        ("False", "True"),
    ),
    "record": Copy(
        SUPERGLUE,
        "record",
        [
            {"passage": PASSAGE, "query": f"{B}@placeholder", "entities": ["Zoë", "Ann Lee"], "entity_spans": ENTITIES}
            | {"answers": answers, "idx": {"passage": passage, "query": query}}
            for answers, passage, query in ((["Zoë"], 2, 5), (["Ann Lee", "Zoë"], 2, 6), (["Ann Lee"], 3, 7))
        ],
        [
            {"idx": idx, "text": PASSAGE, "text_b": f"{B}@placeholder", "choices": ["Ann Lee", "Zoë"], "label": label}
            | {"meta": {"passage": passage}}
            for label, passage, idx in ((["Zoë"], 2, 5), (["Ann Lee", "Zoë"], 2, 6), (["Ann Lee"], 3, 7))
        ],
        label="answers",
        withheld=[],
    ),
    "snli": Copy(
        "stanfordnlp/snli",
        "plain_text",
        [{"premise": A, "hypothesis": B, "label": label} for label in ("neutral", None, "entailment", "contradiction")],
        [{"text": A, "text_b": B, "label": label} for label in ("neutral", "entailment", "contradiction")],
        tuple(THREE_WAY),
        labelled_test=True,
    ),
    "scitail": Copy(
        "allenai/scitail",
        "snli_format",
        [{"sentence1": A, "sentence2": B, "gold_label": label} for label in ("entailment", "neutral")],
        [{"text": A, "text_b": B, "label": label} for label in ("entails", "neutral")],
        label="gold_label",
        labelled_test=True,
    ),
    "commonsenseqa": Copy(
        "tau/commonsense_qa",
        "data",
        [
            {"id": "007", "question": A, "question_concept": "c", "answerKey": "E"}
            | {"choices": {"label": list("ABCDE"), "text": [*CHOICES, "fifth"]}}
        ],
        [{"idx": "007", "text": A, "choices": [*CHOICES, "fifth"], "label": 4}],
        label="answerKey",
        withheld="",
    ),
    "cosmosqa": Copy(
        "allenai/cosmos_qa",
        "default",
        [{"id": "a##1", "context": A, "question": B, "label": 2} | {f"answer{n}": c for n, c in enumerate(CHOICES)}],
        [{"idx": "a##1", "text": A, "text_b": B, "choices": CHOICES, "label": 2}],
        revision="refs/convert/parquet",
    ),
    "socialiqa": Copy(
        "allenai/social_i_qa",
        "default",
        [{"context": A, "question": B, "answerA": A, "answerB": B, "answerC": "c", "label": n} for n in ("1", "3\n")],
        [{"text": A, "text_b": B, "choices": [A, B, "c"], "label": label} for label in (0, 2)],
        splits=SPLITS[:2],
        revision="refs/convert/parquet",
    ),
    "hellaswag": Copy(
        "Rowan/hellaswag",
        "data",
        [{"ind": 24, "ctx_a": A, "ctx_b": b, "ctx": A + b, "endings": CHOICES, "label": "3"} for b in (B, "")],
        [{"idx": 24, "text": A, "text_b": b, "choices": CHOICES, "label": 3} for b in (B, None)],
        withheld="",
    ),
    "swag": classified(
        *("allenai/swag", "regular", ["sent1", "sent2"], {"0": 0, "1": 1, "2": 2, "3": 3}),
        fields={f"ending{n}": choice for n, choice in enumerate(CHOICES)},
        expected={"choices": CHOICES},
    ),
}
