import pytest

from nlpmt.config import defining_settings, dump_config
from nlpmt.errors import ConfigError
from nlpmt.runs.entry import load_config
from tests import tickets

DECLARED = f"{tickets.declared()}, target_tasks = tickets"


def load(*overrides, files=()):
    return load_config(files, overrides)


@pytest.fixture
def declared():
    return lambda *more: load(DECLARED, *more)


def test_a_declaration_stands_for_its_heads_and_each_for_itself(declared):
    config = declared()
    assert list(config.target_tasks) == tickets.NAMES and config.run_name.startswith("tickets-")
    assert defining_settings(config)["tickets.size.head_of"] == "tickets"
    assert {own.text for own in config.declarations.values()} == {"body"}
    assert declared("target_tasks = tickets.size").target_tasks == ("tickets.size",)


@pytest.mark.parametrize(
    "spelling", ["tickets.mood.dropout", '"tickets.mood".dropout', "tasks.tickets.heads.mood.dropout"]
)
def test_a_heads_own_value_wins_wherever_it_stands(declared, spelling):
    options = declared(f"{spelling} = 0.3", "tickets.dropout = 0.2").task_options
    assert [options[name].head.dropout for name in tickets.NAMES] == [0.3, 0.2, 0.2]


def test_the_loss_weights_of_a_task_and_of_its_head_multiply(declared):
    options = declared("tickets.loss_weight = 2").task_options
    assert [options[name].loss_weight for name in tickets.NAMES] == [2, 0.5, 2]


def test_a_key_beside_the_heads_goes_to_those_whose_kind_takes_it(declared):
    config = declared('tasks.tickets { decimal = ",", missing_labels = ["?"], heads.mood.missing_labels = ["-"] }')
    mood, size, _ = map(config.declarations.get, tickets.NAMES)
    assert (mood.decimal, size.decimal) == (None, ",")
    assert (mood.missing_labels, size.missing_labels) == (("-",), ("?", ""))


def test_params_conf_reads_back_and_takes_overrides_for_all_heads(declared, write):
    config = declared("tickets { lr = 0.5, loss_weight = 2, max_length = 20 }, tickets.mood.keep_heads = 1")
    file = write("params.conf", dump_config(config))
    assert load(files=[file]) == config
    assert {own.inputs.max_length for own in load("tickets.max_length = 9", files=[file]).task_options.values()} == {9}


def test_a_later_layer_removes_a_head(declared):
    assert declared("tasks.tickets.heads.size = null").target_tasks == ("tickets.mood", "tickets.words")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("tasks.tickets.heads.mood.text = title", "text cannot stand in mood. Set tasks.tickets.text"),
        ("tasks.tickets.heads.mood.lr = 1", "tickets.mood cannot have its own lr. Set tickets.lr"),
        ("tickets.size.max_length = 9", "tickets.size cannot have its own max_length"),
        ("tickets.size.use_classifier = sts-b", "tickets.size is a head itself"),
        ("tasks.tickets.heads.mood.lable = x", "'lable' in the declaration of tickets.mood. Did you mean 'label'"),
        ("tasks.tickets.mood.label = x", "mood is a head. Write tasks.tickets.heads.mood"),
        ("tickets.mood.label = x", "Write tasks.tickets.heads.mood.label"),
        ("tickets.moods.dropout = 0", "tickets has no head 'moods'. Did you mean 'mood'"),
        ("target_tasks = mood", "Did you mean 'tickets.mood'"),
        ("tickets.train = x", "Write tasks.tickets.train"),
        ("tasks.tickets.heads.more.label = x", "tasks.tickets.heads.more needs a kind"),
        ('tasks.tickets.heads."a.b".kind = regression', "'a.b' cannot name a head"),
        ("tasks.tickets.heads = [a, b]", "tasks.tickets.heads must be a block"),
        ("tasks.tickets.heads.mood = classification", "tasks.tickets.heads.mood must be a block"),
        ("tasks.other { train = a.csv, heads {} }", "tasks.other.heads is empty"),
        ("tasks.other { train = a.csv, head { a.kind = regression } }", "Did you mean 'heads'"),
        ("tasks.tickets.label_separator = x", "applies to none of its heads, only to multilabel"),
        ("tasks.tickets.text_b = title", "tickets.words cannot share a pair of texts"),
        ("tasks.tickets.heads.lm.kind = masked_lm", "tickets.lm cannot share a text with other heads: it hides"),
        ("tasks.tickets.heads.size.label = body", "tasks.tickets.text and tasks.tickets.heads.size.label both"),
        ("tasks.tickets.heads.size.label = [a, b]", "tasks.tickets.heads.size.label names several columns"),
        ("tasks.tickets.folds = 3", "tasks.tickets has both folds and val"),
        ('tasks."tickets.mood" { kind = regression, train = a.csv }', "tickets.mood is a head of tickets"),
        ("tasks.rte { train = a.csv, heads.a.kind = regression }", "that name is registered already"),
        ("rte.use_classifier = tickets", "Name one of them: tickets.mood, tickets.size"),
    ],
)
def test_a_mistake_names_the_key_to_write(declared, mistake, message):
    with pytest.raises(ConfigError, match=message):
        declared(mistake)
