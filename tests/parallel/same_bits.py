"""Seeded checks of `shards` against plain torch. Tests run them in threads, and as a module in worker processes."""

import random
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from nlpmt import ClassificationTask, DistributedStrategy, Example, MaskedLMTask, TaggingTask
from nlpmt.batch import cut_by_length, model_inputs, take
from nlpmt.config import DeviceOptions, TrainOptions
from nlpmt.model.multitask import ForwardSpec
from nlpmt.parallel import Machine, choose_setup, exchange, shards, tree
from nlpmt.training.backprop import PartInputs
from nlpmt.training.update import Updater
from tests import support
from tests.parallel.scenarios import Rig

EXCHANGES, EXAMPLES = 30, 60


def awkward(chance, *shape):
    """Numbers of all sizes, whose sum shows its order; and zeros of both signs."""
    generator = torch.Generator().manual_seed(chance.getrandbits(32))
    numbers, sizes, kept = (torch.randn(shape, generator=generator) for _ in range(3))
    return numbers * 10 ** (2 * sizes) * (kept > -0.5)


def bits(tensor):
    return None if tensor is None else tensor.detach().to_dense().cpu().numpy().tobytes()


def pairwise(values):
    """The documented sum: of the first half, rounded up, and the second."""
    if len(values) == 1:
        return values[0]
    left, right = pairwise(values[: (len(values) + 1) // 2]), pairwise(values[(len(values) + 1) // 2 :])
    return right if left is None else left if right is None else left + right


def _texts():
    chance = random.Random(0)
    return [chance.choices(support.PLAIN, k=chance.choice((1, 3, 5, 12, 40))) for _ in range(EXAMPLES)]


class Parity(ClassificationTask):
    name, labels = "parity", ("even", "odd")

    def examples(self, split):
        return (Example(text=" ".join(words), label=self.labels[len(words) % 2]) for words in _texts())


class Sizes(TaggingTask):
    name, labels = "sizes", ("short", "long")

    def examples(self, split):
        return (Example(text=words, label=[self.labels[len(word) > 3] for word in words]) for words in _texts())


class Prose(MaskedLMTask):
    name = "prose"

    def examples(self, split):
        return (Example(text=" ".join(words)) for words in _texts())


def by_plain_torch(model, batch, spec, count):
    """The gradient and the loss of each shard by an ordinary backward pass, added up as the manual says."""
    weights, gradients, losses = model.trainable_parameters(spec), [], []
    for rows in cut_by_length(batch, count):
        with mock.patch("torch.is_autocast_cache_enabled", lambda: False):
            result = model(model_inputs(take(batch, rows), weights[0].device), spec)
        weight = torch.full((), 1 / len(batch["idx"]), device=weights[0].device)
        gradients.append(torch.autograd.grad(result.loss_sum * weight, weights))
        losses.append((float(result.loss_sum.detach()), float(result.loss_count)))
    loss, counted = (sum(column) for column in zip(*losses, strict=True))
    sums = [pairwise([own.coalesce() if own.is_sparse else own for own in of]) for of in zip(*gradients, strict=True)]
    return loss, {weight: own * (len(batch["idx"]) / counted) for weight, own in zip(weights, sums, strict=True)}


def gradients_are_those_of_plain_torch(folder, seeds, strategy_for):
    """`strategy_for(chance)` gives a strategy with some number of shards. Returns how many updates were compared."""
    compared = 0
    with tempfile.TemporaryDirectory() as cache:
        tasks = Parity(), Sizes(), Prose()
        model, *datasets = Rig(None, folder, Path(cache)).build(*tasks)
        for seed in seeds:
            chance = random.Random(seed)
            task, data = chance.choice(list(zip(tasks, datasets, strict=True)))
            batch = data.batch(np.array(chance.sample(range(EXAMPLES), chance.choice((1, 2, 3, 7, 16, 33)))))
            spec, strategy = ForwardSpec(task.name, seed, train_encoder=chance.random() < 0.8), strategy_for(chance)
            model.precision, large = chance.choice(("fp32", "bf16", "fp16")), chance.choice((1, 1000, 10**9))
            with (
                mock.patch.multiple(shards, LARGE=large, LARGE_AMONG_THREADS=large),
                mock.patch.object(exchange, "BUCKET_BYTES", chance.choice((5000, 10**9))),
            ):
                strategy.prepare(model.train())
                updater, whole = Updater(model, strategy, TrainOptions()), {task.name: 1.0}
                [(_, _, [result])], found = updater.backprop.gradient(PartInputs([batch], spec, whole), whole)
                strategy.release()
            if not result.loss_count:
                assert not found
                continue
            with updater.backprop.embedding_grads.sparse(exclude=set(model.branch(task.name).parameters())):
                loss, expected = by_plain_torch(model, batch, spec, strategy.setup.shards)
            assert result.loss_sum == loss and found.keys() == expected.keys(), seed
            assert all(bits(found[weight]) == bits(expected[weight]) for weight in found), seed
            assert all(found[weight].is_sparse == expected[weight].is_sparse for weight in found)
            compared += 1
    return compared


def exchanges(strategy):
    rank, replicas = strategy.setup.rank, strategy.setup.replicas
    for seed in range(EXCHANGES):
        chance = random.Random(seed)
        count = chance.randint(1, 24)
        weights = {key: torch.empty(chance.randint(1, 300), 3) for key in range(chance.randint(1, 6))}
        leaves = {
            key: [awkward(chance, *weight.shape) if chance.random() < 0.8 else None for _ in range(count)]
            for key, weight in weights.items()
        }
        with mock.patch.object(exchange, "BUCKET_BYTES", chance.choice((1, 4000, 10**9))):
            carrier = exchange.Exchange(weights, count)
        own = tree.share(count, rank, replicas)
        sums = tree.TreeSum(tree.subtrees(range(count), own), carrier.add)
        arrivals = [(key, range(shard, shard + 1), leaves[key][shard]) for key in weights for shard in own]
        for arrival in random.Random(rank).sample(arrivals, len(arrivals)):
            sums.add(*arrival)
        for key, found in carrier.finish().items():
            expected = pairwise(leaves[key])
            assert bits(found) == bits(torch.full_like(found, -0.0) if expected is None else expected), seed
    return EXCHANGES


def in_a_worker(check, folder=None, seeds=0, cuda=()):
    setup = choose_setup(DeviceOptions(cuda=tuple(cuda), shards=64), Machine.detect(), {"ddp": "processes"})
    with DistributedStrategy(setup) as strategy:
        if check == "exchanges":
            return exchanges(strategy)

        def with_shards(chance):
            threads = chance.randint(1, 3) if setup.rank else min(chance.randint(1, 3), 1)
            strategy.setup = replace(setup, shards=chance.randint(setup.replicas, 11), threads=threads)
            return strategy

        return gradients_are_those_of_plain_torch(folder, range(seeds), with_shards)


if __name__ == "__main__":
    from nlpmt.parallel.launch import serve

    serve(in_a_worker)
