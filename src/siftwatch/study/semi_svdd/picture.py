"""The method at work on synthetic points in a plane, where its boundary can be seen."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from siftwatch.learner import Learner
from siftwatch.study.report import COLOURS, Report

_STAGES = (0, 10, 30, 50, 80, 120)  # answers
_BATCH = 5


def draw_moving_boundary(report: Report) -> None:
    X, attacks = _scene()
    learner = Learner(X, "semi-svdd", gamma=20)
    caption = (
        f"Synthetic points, asked about {_BATCH} at a time (ν = 0.1, σ² = 0.05). The shaded region "
        "passes as normal, and the dotted line is the boundary of the panel before. Small dots "
        "are unlabelled: their colours are hidden from the method."
    )
    with report.plots(caption, 2, 3, height=2.7, sharex=True, sharey=True) as plots:
        before = None
        for plot, stage in zip(plots, _STAGES, strict=True):
            while len(learner.answers.rows) < stage:
                rows = learner.ask(_BATCH)
                learner.tell(rows, attacks[rows].astype(int))
            before = _draw(plot, learner, X, attacks, before)


def _scene() -> tuple[NDArray, NDArray]:
    """An arc and a small cluster of normal points; a dense cluster and a scatter of attacks."""
    random = np.random.default_rng(0)
    angle = random.uniform(0.2, 3.3, 640)
    arc = np.c_[np.cos(angle), np.sin(angle)] * 2 + random.normal(0, 0.2, (640, 2))
    normal = np.vstack([arc, random.normal([2.4, -1.7], 0.25, (40, 2))])
    scatter = random.uniform([-3.5, -2.8], [3.5, 3.4], (70, 2))
    scatter = scatter[np.linalg.norm(scatter[:, None] - normal, axis=2).min(axis=1) > 0.45]
    X = np.vstack([normal, random.normal([-0.4, -1.7], 0.2, (45, 2)), scatter])
    return X, np.arange(len(X)) >= len(normal)


def _draw(
    plot: Axes, learner: Learner, X: NDArray, attacks: NDArray, before: NDArray | None
) -> NDArray:
    grid = np.meshgrid(np.linspace(-3.7, 3.7, 110), np.linspace(-3, 3.6, 110))
    scores = learner.detector.score(np.stack(grid, axis=-1).reshape(-1, 2))
    beyond = scores.reshape(grid[0].shape) - learner.model.threshold
    plot.contourf(*grid, beyond, [-np.inf, 0], colors=COLOURS[0], alpha=0.12)
    plot.contour(*grid, beyond, [0], colors=COLOURS[-1], linewidths=1.1)
    if before is not None:
        plot.contour(*grid, before, [0], colors=COLOURS[-1], linewidths=0.8, linestyles=":")

    answered = np.isin(np.arange(len(X)), learner.answers.rows)
    for name, rows, colour, marker in (
        ("normal", ~attacks, COLOURS[0], "o"),
        ("attack", attacks, COLOURS[1], "X"),
    ):
        plot.plot(*X[rows & ~answered].T, ".", color=colour, alpha=0.5, ms=3, label=name)
        look = {"color": colour, "mec": "white", "mew": 0.5, "ms": 6, "label": f"answered {name}"}
        plot.plot(*X[rows & answered].T, marker, **look)  # type: ignore[arg-type]
    wrong = np.count_nonzero(learner.detector.predict(X) != attacks)
    plot.set(title=f"{answered.sum()} answers: {wrong} of {len(X)} wrong", xticks=[], yticks=[])
    plot.spines[:].set_visible(True)
    return beyond
