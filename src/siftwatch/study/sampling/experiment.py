"""The paper's grid of experiments, with baselines beside it."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from siftwatch.errors import SiftwatchError
from siftwatch.labels import ATTACK, BENIGN
from siftwatch.learner.loop import Learner
from siftwatch.learner.methods import find_method
from siftwatch.learner.methods.sampling import RandomNetwork
from siftwatch.study.jobs import run_jobs
from siftwatch.study.protocol import Labelled, Split, distinct, review

PROTOCOLS = ("published", "distinct")
STRATEGIES = ("uncertainty", "committee", "model-change", "model-change-steps", "random", "default")
Record = dict[str, float]


@dataclass(frozen=True)
class Design:
    """The grid's defaults are the paper's."""

    rows: int = 5000
    test_rows: int = 800
    initial: int = 100
    samples: int = 6
    batches: tuple[int, ...] = (50, 30)
    iterations: tuple[int, ...] = (3, 5, 7)
    epochs: int = 10_000
    pick_samples: int = 30  # for the first picks, which vary too much to judge from six
    seed: int = 0  # draws the rows and the initial samples


class Findings(NamedTuple):
    design: Design
    results: pl.DataFrame  # protocol, strategy, sample, batch, iterations, accuracy
    first_picks: pl.DataFrame  # protocol, strategy, sample, and shares in_picks and in_pool
    cold_start: pl.DataFrame  # protocol, sample, answers, accuracy: `default`, with no sample
    repeated: dict[str, float]  # by protocol, the share of test rows that are also in the pool


def experiment(data: Labelled, design: Design, executor: Executor | None = None) -> Findings:
    draws = {"published": draw(data, design), "distinct": draw(distinct(data), design)}
    samples, more_samples = range(1, design.samples + 1), range(1, design.pick_samples + 1)

    def tabulate(title: str, trial: Callable[..., list[Record]], **axes: Any) -> pl.DataFrame:
        cells = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
        keys = list(product(PROTOCOLS, cells))
        jobs = [partial(trial, draws[protocol], design, **cell) for protocol, cell in keys]
        return pl.DataFrame(
            {"protocol": protocol, **cell, **record}
            for (protocol, cell), records in zip(keys, run_jobs(title, jobs, executor), strict=True)
            for record in records
        )

    return Findings(
        design,
        tabulate(
            "The grid", algorithm_1, strategy=STRATEGIES, sample=samples, batch=design.batches
        ),
        tabulate("First picks", first_picks, strategy=STRATEGIES, sample=more_samples),
        tabulate("Cold starts", cold_start, sample=samples),
        {protocol: _repeated(sides) for protocol, sides in draws.items()},
    )


def draw(data: Labelled, design: Design) -> Split:
    """Rows of two classes, half of them attacks, some set aside to test."""
    random, half = np.random.default_rng(design.seed), design.rows // 2
    classes = [np.flatnonzero(data.attacks == attack) for attack in (False, True)]
    if min(map(len, classes)) < half:
        raise SiftwatchError(
            f"The study needs {half:,} distinct normal rows and as many attacks, but the data has "
            f"{len(classes[0]):,} and {len(classes[1]):,}."
        )
    rows = random.permutation(np.concatenate([random.choice(c, half, False) for c in classes]))
    data = data.take(rows)
    data = Labelled(data.flows, pl.Series(np.where(data.attacks, ATTACK, BENIGN)))
    test, pool = np.split(np.arange(len(data)), [design.test_rows])
    return Split(data.take(pool), data.take(test))


def algorithm_1(
    sides: Split, design: Design, strategy: str, sample: int, batch: int
) -> list[Record]:
    """Learn from the labelled rows; query a batch; label it; repeat.

    Shorter runs are prefixes of the longest, so one run serves every number of iterations.
    """
    learner = _given_a_sample(sides.pool, design, strategy, sample)
    stops = (0, *design.iterations)
    budgets = [design.initial + batch * stop for stop in stops]
    return [
        {"iterations": stop, "accuracy": _accuracy(learner, sides)}
        for stop, _ in zip(stops, review(learner, sides.pool.labels, budgets, batch), strict=True)
    ]


def first_picks(sides: Split, design: Design, strategy: str, sample: int) -> list[Record]:
    """The share of rows that the initial model gets wrong: in its first batch, and in the pool."""
    learner = _given_a_sample(sides.pool, design, strategy, sample)
    wrong = learner.detector.predict(sides.pool.flows) != sides.pool.attacks
    picks, unlabelled = learner.ask(max(design.batches)), np.delete(wrong, learner.answers.rows)
    return [{"in_picks": wrong[picks].mean(), "in_pool": unlabelled.mean()}]


def cold_start(sides: Split, design: Design, sample: int) -> list[Record]:
    """`default` chooses the initial sample itself, ten rows at a time."""
    learner = _learner(sides.pool, design, "default", sample)
    return [
        {"answers": answers, "accuracy": _accuracy(learner, sides)}
        for answers in review(learner, sides.pool.labels, [design.initial], batch=10)
    ]


def _given_a_sample(pool: Labelled, design: Design, strategy: str, sample: int) -> Learner:
    learner = _learner(pool, design, strategy, sample)
    rows = np.random.default_rng([design.seed, sample]).choice(len(pool), design.initial, False)
    learner.tell(rows, pool.labels.gather(rows))
    return learner


def _learner(pool: Labelled, design: Design, strategy: str, sample: int) -> Learner:
    seed = design.seed * design.samples + sample
    if strategy == "default":
        return Learner(pool.flows, strategy, seed)
    method: Any = RandomNetwork if strategy == "random" else find_method(strategy)
    # The paper's inputs: raw numbers, and categories as integer codes.
    as_published = type(strategy, (method,), {"log_scale": False, "one_hot": False})
    return Learner(pool.flows, as_published, seed, init="paper", epochs=design.epochs)


def _accuracy(learner: Learner, sides: Split) -> float:
    return float(np.mean(learner.detector.predict(sides.test.flows) == sides.test.attacks))


def _repeated(sides: Split) -> float:
    test, pool = sides.test.flows, sides.pool.flows
    return test.join(pool, test.columns, "semi", nulls_equal=True).height / test.height
