"""Tiny, made-up files in the layouts of the built-in tasks. One word of each example gives its label away."""

import csv
import json
from pathlib import Path

SIZES = {"train": 12, "val": 6, "test": 4}
MNLI_SIZES = {"train": 45, "dev_matched": 10, "dev_mismatched": 4, "test_matched": 5, "test_mismatched": 3}
GENRES = ("fiction", "slate", "government", "telephone", "travel")
TWO_WAY, THREE_WAY = ("not_entailment", "entailment"), ("neutral", "entailment", "contradiction")

NOUNS = ("cat", "dog", "film", "book", "meal", "mat", "we")
VERBS = ("sat", "saw", "was", "is", "and", "but", "on")
CUES = ("bad", "good", "fine")
WRONG = ("bad", "awful", "poor", "not")
TAGS = [("Synonyms", "", "Negation", ""), ("", "Passives", "Negation;Double negation", ""), ("", "", "", "World")]


def context(row: int) -> str:
    return f"the {NOUNS[row % 7]} {VERBS[row // 7]}"


def cued(row: int, classes: int = 2) -> str:
    """A text whose label is `row % classes`."""
    return f"{CUES[row % classes]} {NOUNS[row % 7]} {VERBS[row // 7]}"


def options(row: int, count: int) -> list[str]:
    """Choices of which the one at `row % count` is right."""
    words = list(WRONG[: count - 1])
    words.insert(row % count, "good")
    return [f"{word} {NOUNS[row % 7]}" for word in words]


def write_tsv(path: Path, header: list | None, rows: list) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [header, *rows] if header else rows
    path.write_text("".join("\t".join(map(str, line)) + "\n" for line in lines), encoding="utf-8")


def write_jsonl(path: Path, rows: list[dict]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def write_csv(path: Path, rows: list[dict]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def without(value, *keys: str):
    """Nested rows with some keys removed, as a test file has its labels."""
    if isinstance(value, dict):
        return {key: without(item, *keys) for key, item in value.items() if key not in keys}
    return [without(item, *keys) for item in value] if isinstance(value, list) else value


# One record of each JSON or CSV task, with its label.


def pair(row: int, labels: tuple, first: str = "premise", second: str = "hypothesis") -> dict:
    return {first: context(row), second: cued(row, len(labels)), "label": labels[row % len(labels)], "idx": 100 + row}


def copa(row: int) -> dict:
    choices = dict(zip(("choice1", "choice2"), options(row, 2), strict=True))
    question = "cause" if row % 3 else "effect"
    return {"premise": context(row), **choices, "question": question, "label": row % 2, "idx": 100 + row}


def wic(row: int) -> dict:
    word, texts = NOUNS[row % 7], pair(row, (False, True), "sentence1", "sentence2")
    start = len(CUES[row % 2]) + 1
    return texts | {"word": word, "start1": 4, "end1": 4 + len(word), "start2": start, "end2": start + len(word)}


def wsc(row: int) -> dict:
    target = {"span1_index": 0, "span1_text": cued(row).rsplit(" ", 1)[0], "span2_index": 3, "span2_text": "it"}
    return {"text": f"{cued(row)} it.", "target": target, "label": bool(row % 2), "idx": 100 + row}


def multirc(passage: int) -> dict:
    """Two questions, each with a false and a true answer."""
    questions = [
        {
            "idx": 50 + number,
            "question": f"is it {NOUNS[number]}",
            "answers": [
                {"idx": 100 + row, "text": cued(row), "label": row % 2} for row in (2 * number, 2 * number + 1)
            ],
        }
        for number in (2 * passage, 2 * passage + 1)
    ]
    return {"idx": 10 + passage, "version": 1.1, "passage": {"text": context(passage), "questions": questions}}


def record(passage: int) -> dict:
    """Two queries over three entities, one of them mentioned twice."""
    text = f"good , poor , bad , good {context(passage)}"
    entities = [{"start": start, "end": end} for start, end in ((0, 3), (7, 10), (14, 16), (20, 23))]
    answers = [{**entities[0], "text": "good"}, {**entities[3], "text": "good"}]
    rows = (2 * passage, 2 * passage + 1)
    qas = [{"idx": 100 + row, "query": f"a @placeholder {NOUNS[row % 7]}", "answers": answers} for row in rows]
    return {"idx": 10 + passage, "passage": {"text": text, "entities": entities}, "qas": qas}


def snli(row: int) -> dict:
    return {"pairID": f"p{row}", "sentence1": context(row), "sentence2": cued(row, 3), "gold_label": THREE_WAY[row % 3]}


def commonsenseqa(row: int) -> dict:
    choices = [{"label": letter, "text": text} for letter, text in zip("ABCDE", options(row, 5), strict=True)]
    return {
        "id": f"00{row}",
        "question": {"stem": context(row), "choices": choices[::-1]},
        "answerKey": "ABCDE"[row % 5],
    }


def cosmosqa(row: int) -> dict:
    answers = {f"answer{number}": text for number, text in enumerate(options(row, 4))}
    return {"id": f"00{row}", "context": f'"{context(row)}", it', "question": "is it", **answers, "label": row % 4}


def socialiqa(row: int) -> dict:
    answers = {f"answer{letter}": text for letter, text in zip("ABC", options(row, 3), strict=True)}
    return {"context": context(row), "question": "is it", **answers, "correct": "ABC"[row % 3]}


def hellaswag(row: int) -> dict:
    lead = "it is" if row % 2 else ""
    return {"ind": 100 + row, "ctx_a": context(row), "ctx_b": lead, "endings": options(row, 4), "label": row % 4}


def swag(row: int) -> dict:
    endings = {f"ending{number}": text for number, text in enumerate(options(row, 4))}
    return {"": row, "video-id": "v", "sent1": context(row), "sent2": "it is", **endings, "label": row % 4}


def winogender(row: int) -> dict:
    premise = f"{context(row // 2)} {'not' if row % 2 else 'it'}"
    return pair(row // 2, TWO_WAY) | {"premise": premise, "idx": 100 + row, "pair_id": 900 + row}


def write_samples(data_dir: Path) -> None:
    """Train, val and test files for GLUE, SuperGLUE and the other classification and multiple-choice tasks."""
    for split, size in SIZES.items():
        _write_glue(data_dir, split, range(size))
        _write_superglue(data_dir, split, range(size))
        _write_others(data_dir, split, range(size))
    _write_mnli(data_dir)
    _write_diagnostics(data_dir)


def _write_glue(data_dir: Path, split: str, rows: range) -> None:
    def write(folder, header, make, labelled=True):
        """The label is the last column, unless `labelled` is false."""
        kept = slice(-1 if labelled and split == "test" else None)
        path = data_dir / folder / f"{'dev' if split == 'val' else split}.tsv"
        write_tsv(path, header and header.split()[kept], [make(row)[kept] for row in rows])

    if split == "test":
        for folder in ("CoLA", "SST-2"):
            write(folder, "index sentence", lambda row: [row, cued(row)], False)
        write("QQP", "id question1 question2", lambda row: [row, context(row), cued(row)], False)
    else:
        write("CoLA", None, lambda row: ["source", row % 2, "" if row % 2 else "*", cued(row)])
        write("SST-2", "sentence label", lambda row: [cued(row), row % 2])
        header = "id qid1 qid2 question1 question2 is_duplicate"
        write("QQP", header, lambda row: [row, 7, 8, context(row), cued(row), row % 2])
    header = f"{'index' if split == 'test' else 'Quality'} id1 id2 string1 string2"
    write("MRPC", header, lambda row: [row if split == "test" else row % 2, 7, 8, context(row), cued(row)], False)
    header = "index genre filename year old_index source1 source2 sentence1 sentence2 score"
    write("STS-B", header, lambda row: [row, *"gfyoss", context(row), cued(row, 3), 2.5 * (row % 3)])
    for folder in ("QNLI", "RTE"):
        write(folder, "index first second label", lambda row: [row, context(row), cued(row), TWO_WAY[row % 2]])
    write("WNLI", "index sentence1 sentence2 label", lambda row: [row, context(row), cued(row), row % 2])


def _write_mnli(data_dir: Path) -> None:
    names = ["index", "promptID", "pairID", "genre", "binary1", "binary2", "parse1", "parse2", "sentence1", "sentence2"]
    for name, size in MNLI_SIZES.items():
        votes = {"train": 1, "dev": 5, "test": 0}[name.partition("_")[0]]
        header = [*names, *(f"label{number + 1}" for number in range(votes)), *["gold_label"] * bool(votes)]
        rows = [
            [row, 7, 8, "letters" if "mis" in name else GENRES[row % 5], *"bbpp", context(row), cued(row, 3)]
            + ["neutral"] * votes
            + [THREE_WAY[row % 3]] * bool(votes)
            for row in range(size)
        ]
        write_tsv(data_dir / "MNLI" / f"{name}.tsv", header, rows)


def _write_superglue(data_dir: Path, split: str, rows: range) -> None:
    folders = {
        "BoolQ": [pair(row, (False, True), "passage", "question") for row in rows],
        "CB": [pair(row, THREE_WAY) for row in rows],
        "RTE": [pair(row, TWO_WAY) for row in rows],
        "COPA": [copa(row) for row in rows],
        "WiC": [wic(row) | {"version": 1.1} for row in rows],
        "WSC": [wsc(row) for row in rows],
        "MultiRC": [multirc(passage) for passage in range((len(rows) + 2) // 4)],
        "ReCoRD": [record(passage) for passage in range(len(rows) // 2)],
    }
    for folder, records in folders.items():
        gold = "answers" if folder == "ReCoRD" else "label"
        write_jsonl(data_dir / folder / f"{split}.jsonl", without(records, gold) if split == "test" else records)


def _write_others(data_dir: Path, split: str, rows: range) -> None:
    def records(make):
        return [without(make(row), "label") if split == "test" else make(row) for row in rows]

    def name(train, val, test):
        return {"train": train, "val": val, "test": test}[split]

    dev = name("train", "dev", "test")
    write_jsonl(data_dir / f"SNLI/{dev}.jsonl", [snli(row) for row in rows])
    scitail = [[context(row), cued(row), ("neutral", "entails")[row % 2]] for row in rows]
    write_tsv(data_dir / f"SciTailV1.1/tsv_format/scitail_1.0_{dev}.tsv", None, scitail)
    questions = [without(commonsenseqa(row), *["answerKey"] * (split == "test")) for row in rows]
    for ending in name(("", "_EASY"), ("", "_EASY"), ("_no_answers",)):
        write_jsonl(data_dir / f"CommonsenseQA/{dev}_rand_split{ending}.jsonl", questions)
    write_csv(data_dir / f"cosmosqa/{name('train', 'valid', 'test_no_label')}.csv", records(cosmosqa))
    write_jsonl(data_dir / f"SocialIQA/socialIQa_v1.4_{name('trn', 'dev', 'tst')}.jsonl", records(socialiqa))
    write_jsonl(data_dir / f"HellaSwag/hellaswag_{split}.jsonl", records(hellaswag))
    write_csv(data_dir / f"SWAG/{split}.csv", records(swag))


def _write_diagnostics(data_dir: Path) -> None:
    rows = range(SIZES["train"])
    categories = ["Lexical Semantics", "Predicate-Argument Structure", "Logic", "Knowledge"]
    table = [[*TAGS[row // 4], "News", context(row), cued(row, 3), THREE_WAY[row % 3]] for row in rows]
    for folder in ("MNLI", "RTE"):
        write_tsv(
            data_dir / folder / "diagnostic-full.tsv", [*categories, "Domain", "Premise", "Hypothesis", "Label"], table
        )
    keys = [name.lower().replace(" ", "-") for name in categories]
    broad = [
        pair(row, TWO_WAY, "sentence1", "sentence2")
        | {key: tags for key, tags in zip(keys, TAGS[row // 4], strict=True) if tags}
        | {"idx": str(100 + row)}
        for row in rows
    ]
    write_jsonl(data_dir / "RTE/diagnostics/AX-b.jsonl", broad)
    write_jsonl(data_dir / "RTE/diagnostics/AX-g.jsonl", [winogender(row) for row in rows])
