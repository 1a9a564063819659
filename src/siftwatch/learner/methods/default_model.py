"""The default detector: trees that tell the answered attacks from the traffic around them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from siftwatch.learner.method import Mask, Matrix, Model, Rows
from siftwatch.models.envelope import Envelope
from siftwatch.models.forest import Floats, Forest
from siftwatch.models.forest_growth import grow, shares

THRESHOLD = 0.35  # below a half, because unanswered attacks were taught as benign
TREES = 128
NEAR_MISS = 0.5  # of the threshold or the reach: not worth an alert, but not presumed benign


@dataclass(frozen=True)
class ForestModel(Model):
    forest: Forest  # one output: the score
    namer: Forest  # one output per class
    envelope: Envelope  # of the pool
    reach: float  # a row farther than this from the envelope is unfamiliar

    def __post_init__(self) -> None:
        if len(self.forest.values) != 1 or not len(self.namer.values):
            raise ValueError("the forests give the wrong number of outputs")

    def score(self, X: Matrix) -> Floats:
        return self.forest.predict(X)[0]

    def classify(self, X: Matrix) -> Rows:
        return self.namer.predict(X).argmax(axis=0)

    def unfamiliarity(self, X: Matrix) -> Floats:
        return self.envelope.distance(X) / np.float32(self.reach)

    def suspects(self, X: Matrix) -> Mask:
        far = self.unfamiliarity(X) > NEAR_MISS
        if not self.namer.values.any():  # no attack is known, so the score only ranks by rarity
            return far
        return far | (self.score(X) > NEAR_MISS * self.threshold)


@dataclass(frozen=True)
class Examples:
    """Rows to learn from."""

    X: Matrix
    classes: Rows
    weights: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: NDArray[np.bool_]) -> "Examples":
        return Examples(self.X.T.compress(rows, axis=1).T, self.classes[rows], self.weights[rows])


def attack_forest(
    answered: Examples,
    background: Examples,
    draws: int,
    rng: np.random.Generator,
    trees: int = TREES,
    tries: int = 4,
    halves: bool = False,
) -> Forest:
    """Trees that give the share of attacks in a leaf.

    Each learns the answers and its own `draws` rows of the background. An unanswered attack
    that passes for benign there misleads only the few trees that draw it. With `halves`,
    every answer is hidden from half of the trees, so none alone can lift a score above a half.
    """
    both = (answered, background)
    seen = np.tile(np.arange(trees)[:, None] < trees / (1 + halves), len(answered))
    drawn = len(answered) + rng.choice(len(background), (trees, draws))
    samples = [
        np.concatenate([np.flatnonzero(mask), rows])
        for mask, rows in zip(rng.permuted(seen, axis=0), drawn, strict=True)
    ]
    forest = grow(
        np.concatenate([part.X.T for part in both], axis=1).T,
        np.concatenate([part.classes > 0 for part in both]),
        np.concatenate([part.weights for part in both]),
        samples,
        rng,
        tries,
    )
    return shares(forest, slice(1, 2))


def answers_forest(answered: Examples, rng: np.random.Generator, trees: int = 32) -> Forest:
    """Trees that give the share of attacks in a leaf, from the answers alone."""
    samples = [np.arange(len(answered))] * trees
    forest = grow(answered.X, answered.classes > 0, answered.weights, samples, rng, tries=8)
    return shares(forest, slice(1, 2))


def rarity_forest(X: Matrix, rng: np.random.Generator, draws: int = 256) -> Forest:
    """Random trees that score a row by how few others share its leaf, always below the threshold.

    This is the idea of the isolation forest (Liu, Ting and Zhou, 2008).
    """
    samples = list(rng.choice(len(X), (TREES, draws)))
    # Classes that mean nothing keep every leaf impure, so the fullest is split first.
    forest = grow(X, np.arange(len(X)) % 2, np.ones(len(X)), samples, rng, 1, most_splits=63)
    crowds = np.log1p(forest.values.sum(axis=0, keepdims=True)) / np.log1p(np.float32(draws))
    return replace(forest, values=THRESHOLD * (1 - crowds).clip(0))


def family_forest(answered: Examples, rng: np.random.Generator, trees: int = 32) -> Forest:
    """Trees that give each class's share of a leaf, among the attacks alone."""
    samples = [np.flatnonzero(answered.classes)] * trees
    forest = grow(answered.X, answered.classes, answered.weights, samples, rng, tries=8)
    return shares(forest, slice(None))
