"""The default method with one part taken away."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl
from answers_trials import trials
from timing import print_table

from siftwatch.learner.methods.default import Default, Random


def variant(**settings):
    return type("Variant", (Default,), settings)


class PlainDistance(Default):
    @cached_property
    def _space(self):
        space = super()._space
        sizes = np.linspace(0, 1, space.places.shape[1], dtype=np.float32)
        return replace(space, places=np.tile(sizes, (len(space.places), 1)))


class NoVotes(Default):
    def _votes(self, answers):
        votes = super()._votes(answers)
        return replace(votes, attack=0 * votes.attack, benign=0 * votes.benign)


ABLATIONS = {
    "Default": Default,
    "Random questions": Random,
    "Distance on min-max features": PlainDistance,
    "No doubt: distance alone": variant(explore_every=(1, 1)),
    "No turns by distance alone": variant(explore_every=(10**9, 10**9)),
    "No discount for singletons": variant(singleton_discount=0),
    "No typical flows": variant(common=1),
    "No disputed flows": variant(dispute=1),
    "No background": variant(draws=0),
    "No reliable-negative filter": variant(reliable_below=1),
    "No group votes": NoVotes,
}


def row(name, method):
    rare = pl.DataFrame(trials(name, method, [50, 100, 200]))
    common = pl.DataFrame(trials(name, method, [100], attack_rate=None))
    recalls = rare.group_by("answers", maintain_order=True).agg(pl.mean("family_recall"))
    figures = *recalls["family_recall"], common["accuracy"].mean()
    return name, *(f"{figure:.3f}" for figure in figures)


if __name__ == "__main__":
    print_table(
        ["Method", "Family recall at 50", "100", "200", "Attacks not thinned: accuracy at 100"],
        (row(name, method) for name, method in ABLATIONS.items()),
    )
