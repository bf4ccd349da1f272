import pytest

from nlpmt.errors import DataError
from nlpmt.tasks.inputs.objects import from_objects
from tests.benchmarks.scoring import scores

QUERY = {"passage": "Paris and Rome", "query": "@placeholder is French", "entities": ["Paris", "Rome"]}


@pytest.mark.parametrize("answers", ["Paris", ["Paris"], '["Paris"]'])
def test_the_right_entity_scores_1_however_the_answer_is_written(task, answers):
    examples = list(from_objects(task("record"), [QUERY | {"answers": answers}]))
    assert scores(task("record"), examples, [[1.0, 0.0]]) == {"f1": 1, "em": 1, "avg": 1}


def test_an_empty_list_of_answers_is_no_gold(task):
    assert [example.label for example in from_objects(task("record"), [QUERY | {"answers": []}])] == [None]


def test_answers_that_are_no_strings_are_refused(task):
    with pytest.raises(DataError, match="must be a list of answer strings"):
        list(from_objects(task("record"), [QUERY | {"answers": [{"text": "Paris"}]}]))
