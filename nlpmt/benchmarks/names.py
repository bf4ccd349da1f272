"""The label sets, metrics and column names that several benchmarks share."""

BINARY = ("0", "1")
TRUTH = ("false", "true")
# Entailment has the id 1 in both, which borrowed heads and mnli-two rely on.
TWO_WAY = ("not_entailment", "entailment")
THREE_WAY = ("neutral", "entailment", "contradiction")

BINARY_METRICS = ("acc_f1", "accuracy", "f1", "precision", "recall")

SENTENCE_NAMES = {"text": ("sentence",)}
PAIR_NAMES = {"text": ("sentence1", "premise", "text_a"), "text_b": ("sentence2", "hypothesis")}
NLI_NAMES = {**PAIR_NAMES, "label": ("gold_label",)}
