"""Strategies: how a batch is spread over devices. Only this package knows of ranks and wrappers."""

from nlpmt.parallel.data_parallel import DataParallelStrategy
from nlpmt.parallel.devices import Machine, Setup, choose_setup
from nlpmt.parallel.distributed import DistributedStrategy
from nlpmt.parallel.strategy import STRATEGIES, Strategy, register_strategy, setup_on
