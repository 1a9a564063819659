"""The learning methods, by the names that users give. Each loads only when it is used."""

from importlib import import_module
from typing import TYPE_CHECKING

from siftwatch.errors import SiftwatchError

if TYPE_CHECKING:
    from siftwatch.learner.method import Method

METHODS = {
    "default": "default.Default",
    "random": "default.Random",
    "random-network": "sampling.RandomNetwork",
    "uncertainty": "sampling.Uncertainty",
    "committee": "sampling.Committee",
    "model-change": "sampling.ModelChange",
    "model-change-steps": "sampling.ModelChangeSteps",
    "least-confidence": "sampling.LeastConfidence",
    "margin": "sampling.Margin",
    "entropy": "sampling.Entropy",
    "bagging-vote-entropy": "sampling.BaggingVoteEntropy",
    "bagging-kl": "sampling.BaggingKL",
    "boosting-vote-entropy": "sampling.BoostingVoteEntropy",
    "boosting-kl": "sampling.BoostingKL",
    "gradient-length": "sampling.GradientLength",
    "semi-svdd": "semi_svdd.SemiSVDD",
}
# These must be fitted before `status` can advise; the rest are judged from the answers alone.
WITH_STOPPING_RULE = {"semi-svdd"}


def check_method(name: str) -> str:
    if name not in METHODS:
        raise SiftwatchError(f"There is no method {name!r}. Choose from: {', '.join(METHODS)}.")
    return name


def find_method(name: str) -> "type[Method]":
    module, member = METHODS[check_method(name)].split(".")
    return getattr(import_module(f"{__name__}.{module}"), member)
