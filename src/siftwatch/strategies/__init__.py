"""Which rows to ask about. Arrays only.

Every strategy for classifiers is called as `strategy(classifier, X, rows, labels, n)`: see
`Strategy`. `boundary_neighbourhood` ranks by a one-class model's scores instead.
"""

from typing import TYPE_CHECKING

from siftwatch.lazy import exports

if TYPE_CHECKING:
    from siftwatch.strategies.boundary import boundary_neighbourhood
    from siftwatch.strategies.change import gradient_length, model_change, model_change_steps
    from siftwatch.strategies.committees import (
        bagging_kl,
        bagging_vote_entropy,
        boosting_kl,
        boosting_vote_entropy,
        committee,
    )
    from siftwatch.strategies.confidence import (
        entropy,
        least_confidence,
        margin,
        random,
        uncertainty,
    )
    from siftwatch.strategies.strategy import Query, Strategy

__all__ = [
    "Query",
    "Strategy",
    "bagging_kl",
    "bagging_vote_entropy",
    "boosting_kl",
    "boosting_vote_entropy",
    "boundary_neighbourhood",
    "committee",
    "entropy",
    "gradient_length",
    "least_confidence",
    "margin",
    "model_change",
    "model_change_steps",
    "random",
    "uncertainty",
]
__getattr__ = exports(
    __name__,
    boundary=["boundary_neighbourhood"],
    change=["gradient_length", "model_change", "model_change_steps"],
    committees=[
        "bagging_kl",
        "bagging_vote_entropy",
        "boosting_kl",
        "boosting_vote_entropy",
        "committee",
    ],
    confidence=["entropy", "least_confidence", "margin", "random", "uncertainty"],
    strategy=["Query", "Strategy"],
)
