"""The shared encoder and the heads. Nothing here sees a Task."""

from nlpmt.model.backbone import Backbone
from nlpmt.model.classifiers import SEQUENCE_KEYS, ScorerHead, SequenceScorer, jiant_layers, token_scorer
from nlpmt.model.encoder import Encoder
from nlpmt.model.head import Encoded, Head
from nlpmt.model.multitask import ForwardSpec, MultiTaskModel
from nlpmt.model.randomness import Dropout, DropoutKeys, seeded
