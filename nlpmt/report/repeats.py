"""Says whether a run with the settings and the seed of another is identical to it, and if not, why."""

from nlpmt.report.trials import ScoredTrial
from nlpmt.run_files import HASH_SHOWN
from nlpmt.runs.reader import arithmetic_in


def describe_repeat(repeat: ScoredTrial, counted: ScoredTrial, metric: str) -> str:
    value, other = repeat.metrics.get(metric), counted.metrics[metric]
    score = "the same" if value == other else f"{value:.6g}, not {other:.6g}" if value is not None else "absent"
    same = "the settings, the seed and the fold" if repeat.folds else "the settings and the seed"
    facts = f"For {repeat.task} it has {same} of {counted.run.name}; its {metric} is {score}."
    own, theirs = (str(trial.scored_with.get("weights_sha256", "")) for trial in (repeat, counted))
    if not (own and theirs):
        return facts
    if own == theirs and repeat.metrics == counted.metrics:
        return f"Identical, with the weights {own[:HASH_SHOWN]}. {facts}"
    hashes = f"weights {own[:HASH_SHOWN]}, not {theirs[:HASH_SHOWN]}"
    what = "the same weights score otherwise" if own == theirs else hashes
    return f"Not identical: {what}. {_cause(repeat, counted)} {facts}"


def _cause(repeat: ScoredTrial, counted: ScoredTrial) -> str:
    setups = [trial.run.results["setup"] for trial in (repeat, counted)]
    own, theirs = map(arithmetic_in, setups)
    if keys := [key for key in {**own, **theirs} if own.get(key) != theirs.get(key)]:
        return f"Their arithmetic differs in {', '.join(keys)}."
    if not all(setup.get("shards") for setup in setups):
        return "Equal bits need shards."
    if any(setup.get("earlier_arithmetic") for setup in setups):
        return "One of them was begun under other arithmetic."
    return "Their shards and arithmetic are equal, so look for a plugin that keeps state."
