"""Names that later kinds brought stay free for the uses that users had for them."""

PLUGIN = """
from nlpmt import ClassificationTask, Example, register_task

@register_task("own")
class Own(ClassificationTask):
    labels = ("a", "b")
    _embeds = _compare = _collated = _check_model = "the plugin's own"

    def _corpus(self, split):
        return [("good", "a"), ("bad", "b")]

    def examples(self, split):
        return [Example(text=text, label=label) for text, label in self._corpus(split)]
"""


def test_a_variable_in_a_declaration_may_be_named_like_a_key_of_another_kind(lab):
    files = (
        'corpus = mood, stride = val, train = ${tasks.own.corpus}"/train.tsv", val = "mood/"${tasks.own.stride}".tsv"'
    )
    results = lab.run(f"tasks.own {{ kind = classification, {files} }}, target_tasks = own, max_steps = 1")
    assert results["tasks"]["own"]["val"]["n"] == 9


def test_a_plugin_may_have_helpers_with_obvious_names(lab):
    assert lab.run(lab.plugin(PLUGIN), "target_tasks = own, max_steps = 1")["tasks"]["own"]["val"]["n"] == 2
