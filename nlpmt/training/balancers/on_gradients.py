"""The balancers that weigh the encoder's gradients, by torchjd's weightings of their Gram matrix."""

import importlib
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from nlpmt.config.keys import values_of
from nlpmt.config.schema import run_key
from nlpmt.training.balancers.base import Balancer, BalancerStep, register_balancer


class _FromTorchJD(Balancer):
    """Scaled so that equal gradients get the plain sum. The options are the arguments of torchjd's class."""

    needs = ("gram",)
    _class_name: ClassVar[str]
    _libraries: ClassVar[tuple[str, ...]] = ("torchjd",)

    def weights(self, step: BalancerStep) -> Tensor:
        weights, moving = torch.ones(len(step.terms), dtype=torch.float64), step.gram.diagonal() > 0
        # A gradient of zero has no direction, and some methods would stop all the others for it.
        if (count := int(moving.sum())) > 1:
            gram = step.gram[moving][:, moving]
            # torchjd takes gradients below a fixed norm for zero, and those of adapters can be that small.
            weights[moving] = self._weighting(gram / gram.diagonal().mean()) * (count / self._total(count))
        return weights

    def _total(self, count: int) -> float:
        """The sum of torchjd's weights for this many equal gradients of norm 1."""
        return 1.0

    @cached_property
    def _weighting(self) -> Any:
        return getattr(importlib.import_module("torchjd.aggregation"), self._class_name)(**values_of(self))


@register_balancer("pcgrad")
class PCGrad(_FromTorchJD):
    _class_name = "PCGradWeighting"

    def _total(self, count: int) -> float:
        return count


@register_balancer("cagrad")
class CAGrad(_FromTorchJD):
    _class_name, _libraries = "CAGradWeighting", ("torchjd", "cvxpy", "clarabel")
    c: float = run_key(0.4, "How far the direction may leave the mean gradient, as a share of its norm.", low=0)

    def _total(self, count: int) -> float:
        return 1 + self.c


@register_balancer("upgrad")
class UPGrad(_FromTorchJD):
    _class_name, _libraries = "UPGradWeighting", ("torchjd", "qpsolvers", "quadprog")


@register_balancer("dualproj")
class DualProj(UPGrad):
    _class_name = "DualProjWeighting"


@register_balancer("mgda")
class MGDA(_FromTorchJD):
    _class_name = "MGDAWeighting"


@register_balancer("imtl_g")
class IMTLG(_FromTorchJD):
    _class_name = "IMTLGWeighting"


@register_balancer("aligned_mtl")
class AlignedMTL(_FromTorchJD):
    _class_name = "AlignedMTLWeighting"


@register_balancer("fairgrad")
class FairGrad(_FromTorchJD):
    _class_name = "FairGradWeighting"
    alpha: float = run_key(1.0, "1 is proportional fairness, as in Nash-MTL; more favours the weakest term.", low=0)

    def _total(self, count: int) -> float:
        return count ** (1 / (1 + self.alpha)) if self.alpha else 1.0
