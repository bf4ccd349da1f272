import json
import random
from collections import defaultdict

import pytest
import torch

import nlpmt
from nlpmt import Example, Ragged, UserError
from nlpmt.kinds.retrieval.head import TEXT_KEYS, RetrievalHead
from nlpmt.kinds.retrieval.judgements import RELEVANT, training_pairs
from nlpmt.kinds.shared import contrastive
from nlpmt.metrics.ranking import SEARCH_METRICS
from nlpmt.model import Encoder
from nlpmt.report.measures import Measure
from nlpmt.testing import check_task
from nlpmt.training import evaluation
from tests import support

FILES = "corpus = corpus.jsonl, queries = queries.jsonl, train = train.tsv, val = test.tsv"
BEIR = f"tasks.find {{ kind = retrieval, {FILES} }}, target_tasks = find"
PAIRS = "tasks.find { kind = retrieval, train = pairs.jsonl, val = pairs.jsonl }, target_tasks = find"
AS_IS = "do_target_task_training = 0"
QRELS = ("query-id", "corpus-id", "score")


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def beir(lab):
    """130 documents, of which the last 10 are copies of the first, and 12 queries with graded judgements."""
    texts = list(dict.fromkeys(f"{text} {number}" for number, (text, _) in enumerate(support.sentences(120, "d"))))
    documents = [
        {"_id": f"d{at}", "title": "a film" * (at % 2), "text": own} for at, own in enumerate(texts + texts[:10])
    ]
    write_lines(lab.data / "corpus.jsonl", documents)
    write_lines(lab.data / "queries.jsonl", [{"_id": str(at), "text": texts[at][:-2] + " ?"} for at in range(12)])
    rows = [(at, f"d{at + 40 * other}", 2 - other) for other in range(3) for at in range(12)]
    support.write_tsv(lab.data / "train.tsv", QRELS, rows)
    support.write_tsv(lab.data / "test.tsv", QRELS, rows)
    return lab


def by_the_library(qrels, run):
    import ir_measures
    from ir_measures import RR, R, nDCG

    measures = {"ndcg_at_10": nDCG @ 10, **{f"recall_at_{depth}": R @ depth for depth in (1, 10, 100)}}
    found = ir_measures.pytrec_eval.calc_aggregate(measures.values(), qrels, run)
    # trec_eval's own reciprocal rank has no cutoff.
    ranks = [own.value for own in ir_measures.pytrec_eval.iter_calc([RR], qrels, run)]
    mrr = sum(value for value in ranks if value >= 0.1) / len(ranks)
    return {name: found[measure] for name, measure in measures.items()} | {"mrr_at_10": mrr}


@pytest.mark.parametrize("seed", range(20))
def test_the_metrics_are_those_of_ir_measures(seed):
    chance, qrels, run, tally = random.Random(seed), {}, {}, defaultdict(list)
    for query in "abcdefgh":
        documents = [f"d{number}" for number in range(chance.randint(1, 150))]
        judged = chance.sample([*documents, "lost"], chance.randint(1, min(30, len(documents))))
        grades = qrels[query] = {name: chance.randint(-1, 3) for name in judged}
        run[query] = {name: -float(rank) for rank, name in enumerate(documents)}
        tally["hits"].append([(at, grades[name]) for at, name in enumerate(documents, 1) if grades.get(name, 0) > 0])
        tally["grades"].append([grade for grade in grades.values() if grade > 0])
    found = {name: metric.compute(tally) for name, metric in SEARCH_METRICS.items()}
    assert found == pytest.approx(by_the_library(qrels, run))


@pytest.mark.parametrize("seed", range(15))
def test_the_negatives_are_the_distinct_documents_that_no_row_makes_relevant(seed, monkeypatch):
    monkeypatch.setattr(contrastive, "_SCORES_AT_ONCE", 1 + 10 * seed)
    chance, names = random.Random(seed), "abcdefghijkl"

    def spelt(name):
        return chance.choice([name, name.upper(), f" {name} "])

    rows = [(chance.choice(names[:5]), chance.choice(names[3:]), chance.sample(names, seed % 3)) for _ in range(14)]
    examples = [Example(None, spelt(query), spelt(own), 1, list(map(spelt, others))) for query, own, others in rows]
    chosen = list(training_pairs(examples))[:8]
    texts = [[own.text, own.text_b, *own.choices] for own in chosen]
    table = torch.randn(len(names), 4, generator=torch.Generator().manual_seed(seed)).double()

    def ragged(lists):
        return Ragged(torch.tensor([item for own in lists for item in own]), torch.tensor(list(map(len, lists))))

    head = RetrievalHead.__new__(RetrievalHead)
    vars(head).update(comparable=lambda own: own, temperature=0.5)
    places = ragged([[names.index(text.strip().lower()) for text in own] for own in texts])
    batch = {TEXT_KEYS: ragged([list(map(contrastive.text_key, own)) for own in texts])}
    batch[RELEVANT] = ragged([own.meta[RELEVANT] for own in chosen])
    total, count = head.loss_over_update({"vectors": places.like(table[places.values])}, batch)

    expected, documents = 0, {name for _, own, others in rows[:8] for name in (own, *others)}
    for query, own, _ in rows[:8]:
        negatives = documents - {query} - {document for asked, document, _ in rows if asked == query}
        logits = table[[names.index(name) for name in (own, *negatives)]] @ table[names.index(query)] / 0.5
        expected += torch.nn.functional.cross_entropy(logits, torch.tensor(0))
    assert count == 8
    torch.testing.assert_close(total, expected)


def test_an_answer_with_many_questions_costs_each_of_them_one_key():
    rows = [Example(None, f"q{at}", "a", 1) for at in range(50)] + [Example(None, "q", f"a{at}", 1) for at in range(50)]
    assert {len(own.meta[RELEVANT]) for own in training_pairs(rows)} == {1}


def test_a_run_gets_trec_evals_scores_for_the_stock_vectors_with_ties_and_a_lost_document(beir, tiny_model):
    import transformers

    with (beir.data / "test.tsv").open("a") as file:
        file.write("3\tlost\t1\n")
    scores = beir.run(BEIR, AS_IS, 'tasks.find { train = none, query_prefix = "we ", document_prefix = "it " }')
    model, tokenizer = (
        own.from_pretrained(tiny_model()) for own in (transformers.AutoModel, transformers.AutoTokenizer)
    )

    @torch.no_grad()
    def embedded(file, prefix):
        rows = support.read_lines(beir.data / file)
        texts = {row["_id"]: prefix + f"{row.get('title', '')} {row['text']}".strip() for row in rows}
        return {idx: model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for idx, text in texts.items()}

    documents, qrels = embedded("corpus.jsonl", "it "), defaultdict(dict)
    run = {
        query: {name: float(torch.cosine_similarity(vector, own, 0)) for name, own in documents.items()}
        for query, vector in embedded("queries.jsonl", "we ").items()
    }
    for query, name, grade in (line.split("\t") for line in (beir.data / "test.tsv").read_text().splitlines()[1:]):
        qrels[query][name] = int(grade)
    found = scores["tasks"]["find"]["val"]
    assert found["n"] == 12 and found["metrics"].pop("loss") > 0
    assert found["metrics"] == pytest.approx(by_the_library(qrels, run))
    lines = beir.predictions("find")
    assert [line["label"] for line in lines] == list(qrels.values()) and len(lines[0]["prediction"]) == 100
    assert lines[0]["scores"] == pytest.approx([run["0"][name] for name in lines[0]["prediction"]], abs=1e-5)
    assert "test.tsv:38: the document 'lost' is not in" in beir.log() and "counts as not found" in beir.log()
    assert scores["data"]["find"]["corpus"] == {"examples": 130, "truncated": 0}
    assert {"corpus.jsonl", "queries.jsonl"} < scores["data"]["find"]["files"].keys()


def test_each_distinct_text_is_embedded_once_and_ties_fall_alike_on_any_devices(beir, monkeypatch):
    monkeypatch.setattr(evaluation, "SORTED_BATCHES", 3)
    sizes, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda *given: sizes.append(len(given[2].lengths)) or forward(*given))
    beir.run(BEIR, AS_IS, 'tasks.find.test = test.tsv, write_preds = "val,test"')
    assert sum(sizes) == 120 + 2 * 12
    beir.run(BEIR, AS_IS, "run_name = dp, strategy = dp, replicas = 3, batch_size = 7")
    for lines in (beir.predictions("find"), beir.predictions("find", "dp")):
        rankings = [line["prediction"] for line in lines if {"d2", "d122"} <= set(line["prediction"])]
        assert rankings and all(own.index("d122") == own.index("d2") + 1 for own in rankings)


def test_a_run_searches_its_corpus_or_another_and_scores_new_qrels(beir):
    trained = beir.run(BEIR, 'write_preds = "train,val", max_epochs = 1')["tasks"]["find"]
    assert trained["train"]["metrics"] == trained["val"]["metrics"], "the training pairs are scored by query too"
    assert "pairs that are not relevant are not trained on. There are 12." in beir.log()
    run, lines = nlpmt.load(beir.run_dir()), beir.predictions("find")
    for inputs in ([line["text"] for line in lines], beir.data / "queries.jsonl"):
        found = run.predict("find", inputs)
        support.assert_same_predictions([own["scores"] for own in found], [own["scores"] for own in lines])
    assert [own["idx"] for own in found] == [own["idx"] for own in lines]
    assert run.evaluate("find", beir.data / "test.tsv")["metrics"] == pytest.approx(trained["val"]["metrics"])
    with pytest.raises(UserError, match="Give the labels in the column 'text_b' or"):
        run.evaluate("find", ["a film"])
    (beir.data / "other.txt").write_text("a bad meal\nthe cat sat\n")
    other = nlpmt.load(beir.run_dir(), "tasks.find.corpus = other.txt").predict("find", "the cat sat")[0]
    assert other["prediction"] == ["1", "0"] and other["scores"][0] == pytest.approx(1)


def test_another_corpus_is_another_run(beir):
    beir.run(BEIR, AS_IS)
    with (beir.data / "corpus.jsonl").open("a") as file:
        file.write('{"_id": "new", "text": "a dog"}\n')
    with pytest.raises(UserError, match="find val examples"):
        beir.run(BEIR, AS_IS)


def test_a_query_can_be_kept_from_finding_itself(beir):
    write_lines(beir.data / "queries.jsonl", support.read_lines(beir.data / "corpus.jsonl"))
    support.write_tsv(beir.data / "test.tsv", QRELS, [("d50", "d51", 1)])
    beir.run(BEIR, AS_IS)
    beir.run(BEIR, AS_IS, "run_name = others, tasks.find.ignore_identical_ids = 1")
    [plain], [others] = beir.predictions("find"), beir.predictions("find", "others")
    assert plain["prediction"] == ["d50", *others["prediction"][:99]]
    (beir.data / "other.txt").write_text("a bad meal\nthe cat sat\n")
    run = nlpmt.load(beir.run_dir("others"), "tasks.find.corpus = other.txt")
    assert run.predict("find", "a bad meal")[0]["prediction"] == ["0", "1"], "a row's number is no id"
    assert run.predict("find", {"_id": 0, "text": "a bad meal"})[0]["prediction"] == ["1"]


def test_query_ids_alone_stand_for_their_queries(beir):
    support.write_tsv(beir.data / "ids.tsv", ["query-id"], [[3], [1]])
    beir.run(BEIR, AS_IS, 'tasks.find.test = ids.tsv, write_preds = "val,test"')
    expected = [(line["idx"], line["text"]) for line in beir.predictions("find")[3::-2]]
    for lines in (
        beir.predictions("find", split="test"),
        nlpmt.load(beir.run_dir()).predict(None, beir.data / "ids.tsv"),
    ):
        assert [(line["idx"], line["text"]) for line in lines] == expected


def test_a_corpus_is_not_numbered_if_some_column_may_hold_its_ids(beir):
    support.write_tsv(beir.data / "corpus.tsv", ["number", "text"], [[1, "a"], [2, "b"]])
    with pytest.raises(UserError, match=r"corpus\.tsv:2: the row has no id, but has the column 'number'"):
        beir.run(BEIR, "tasks.find.corpus = corpus.tsv")


@pytest.fixture
def pairs(lab):
    rows = [{"query": f"{word} ?", "positive": f"{word} film", "negatives": [f"not {word}"]} for word in support.GOOD]
    rows += [{"query": "cat", "positive": "a dog"}, {"query": "GOOD  ?", "positive": "the book", "negatives": "mat"}]
    write_lines(lab.data / "pairs.jsonl", rows)
    return lab


def test_pairs_are_searched_among_their_own_documents_and_predict_vectors(pairs):
    scores = pairs.run(PAIRS, "max_epochs = 30, lr = 3e-3, find.val_interval = 60")["tasks"]["find"]["val"]
    first = pairs.predictions("find")[0]
    assert scores["n"] == 4 and scores["metrics"]["ndcg_at_10"] == 1 and scores["metrics"]["recall_at_1"] == 3.5 / 4
    assert first["label"] == {"good film": 1, "the book": 1} and len(first["prediction"]) == 9
    assert "has only 9 documents, so any model does well at recall_at_10 and recall_at_100" in pairs.log()
    lines = nlpmt.load(pairs.run_dir()).predict("find", pairs.data / "pairs.jsonl")
    assert [len(line["prediction"]) for line in lines] == [32] * 5


def test_a_held_out_share_keeps_the_rows_of_a_query_together(beir):
    found = beir.run(BEIR, "tasks.find.val = 0.25, max_steps = 1")
    assert found["tasks"]["find"]["val"]["n"] == 3 and found["data"]["find"]["splits"]["train"]["examples"] == 9 * 2


def test_a_column_that_may_hold_grades_is_pointed_out(pairs):
    write_lines(
        pairs.data / "pairs.jsonl", [{"query": "a", "positive": word, "label": at} for at, word in enumerate("bc")]
    )
    pairs.run(PAIRS, AS_IS)
    assert (
        "every pair counts as relevant. If the column 'label' says which are, set tasks.find.relevance" in pairs.log()
    )
    pairs.run(PAIRS, AS_IS, "run_name = graded, tasks.find.relevance = label")
    assert pairs.predictions("find", "graded")[0]["label"] == {"b": 0, "c": 1}


def test_a_test_file_without_the_declared_grades_is_not_scored(pairs):
    write_lines(pairs.data / "pairs.jsonl", [{"query": "a", "positive": "b", "grade": 1}])
    write_lines(pairs.data / "new.jsonl", [{"query": "a", "positive": "b", "label": 0}])
    found = pairs.run(
        PAIRS, AS_IS, "tasks.find { relevance = grade, negatives = negs, test = new.jsonl }, write_preds = test"
    )
    assert list(found["tasks"]["find"]) == ["val"] and "Without it, these rows are not scored" in pairs.log()
    assert "tasks.find.negatives. Without it, fewer documents are searched" in pairs.log()
    with pytest.raises(UserError, match="there is no label"):
        nlpmt.load(pairs.run_dir()).evaluate("find", pairs.data / "new.jsonl")


def test_among_paraphrases_a_query_does_not_find_itself(pairs):
    rows = [("a cat", "the cat"), ("The cat", "a cat"), ("dog", "dog")]
    write_lines(pairs.data / "pairs.jsonl", [{"query": query, "positive": own} for query, own in rows])
    pairs.run(PAIRS, AS_IS)
    found = [set(line["prediction"]) for line in pairs.predictions("find")]
    assert found == [{"the cat", "dog"}, {"a cat", "dog"}, {"a cat", "the cat", "dog"}]


def test_empty_queries_are_not_scored_as_one(pairs):
    write_lines(pairs.data / "pairs.jsonl", [{"query": " ", "positive": word} for word in "bc"])
    with pytest.raises(UserError, match=r"pairs\.jsonl:1: the query is empty"):
        pairs.run(PAIRS, AS_IS)


def test_check_task_passes_both_layouts(beir, pairs):
    for task in (BEIR, PAIRS):
        assert check_task("find", config_files=beir.config, overrides=task)["ndcg_at_10"] == 1


@pytest.mark.parametrize(
    ("file", "line", "message"),
    [
        ("test.tsv", "99\td1\t1", r"test\.tsv:38: the query '99' is not among the ids of .*queries\.jsonl"),
        ("test.tsv", "1\td1\t1", r"test\.tsv:38: this pair has the grade 1, and 2 in an earlier row"),
        ("test.tsv", "1\td7\t0.5", r"test\.tsv:38: column 'score' holds '0\.5', but should be a whole number"),
        ("test.tsv", "1\t\t1", r"test\.tsv:38: the document is empty"),
        ("corpus.jsonl", '{"_id": "d1", "text": "a"}', r"corpus\.jsonl:131: the id 'd1' is also that of line 2"),
        ("corpus.jsonl", '{"_id": "x", "body": "a"}', r"corpus\.jsonl:131: the key 'text' is missing"),
        ("queries.jsonl", '{"_id": ', r"queries\.jsonl:13"),
    ],
)
def test_a_bad_line_is_named(file, line, message, beir):
    with (beir.data / file).open("a") as stream:
        stream.write(line + "\n")
    with pytest.raises(UserError, match=message):
        beir.run(BEIR)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("corpus = none", "Set tasks.find.corpus"),
        ("corpus = absent.jsonl", r"there is no file .*absent\.jsonl.* or set tasks\.find\.corpus"),
        ("corpus = queries.jsonl", r"train\.tsv:2: the document 'd0' is not in .*, and nor is any other"),
        ("text_b = doc", r"no column 'doc'.* Name the right one with tasks\.find\.text_b"),
        ("negatives = hard", r"no column 'hard'.* Name the right one with tasks\.find\.negatives"),
    ],
)
def test_a_wrong_key_is_named(settings, message, beir):
    with pytest.raises(UserError, match=message):
        beir.run(BEIR, f"tasks.find {{ {settings} }}")


def test_a_report_shows_the_score_as_a_percentage_like_an_accuracy():
    assert {Measure(name).text(0.6451) for name in (*SEARCH_METRICS, "map_at_r", "bleu", "accuracy")} == {"64.5"}
