"""The `causal_lm` kind: each token of a text, predicted from those before it by the model's own output layer."""

from nlpmt.kinds.causal_lm.task import CausalLMTask
