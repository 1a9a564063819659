"""Exact nearest neighbours, and the density weights that come from them."""

from typing import NamedTuple

import numpy as np

from siftwatch.jit import kernel
from siftwatch.models.svdd.cores import share
from siftwatch.models.svdd.gaussian import Centres, Floats, Indices, Points, closeness
from siftwatch.models.svdd.lanes import WIDTH, any_above, store
from siftwatch.progress import task

LEAST_DENSITY = 0.01
_QUERIES = 256  # that share one pass over the tiles


class Neighbours(NamedTuple):
    rows: Indices  # (points, k), nearest first
    reach: Floats  # the distance to the last of them

    @property
    def density(self) -> Floats:
        """η of Cha, Kim and Baek (2014): 1 in the densest place, near 0 in the sparsest."""
        return np.maximum(1 - self.reach / (self.reach.max() or 1), LEAST_DENSITY)


def find_neighbours(points: Points, k: int) -> Neighbours:
    """Each point's `k` nearest others, or all the others where there are fewer."""
    k = min(k, points.size - 1)
    rows, near = np.zeros((points.size, k), np.int64), np.full((points.size, k), -np.inf)
    if not k:
        return Neighbours(rows, np.zeros(points.size))
    position = _along_main_axis(points)
    order = np.argsort(position)
    lined_up, position = points.take(order), position[order]

    with task("Finding neighbours", points.size) as advance:

        def work(start: int, stop: int) -> None:
            for first in range(start * _QUERIES, stop * _QUERIES, _QUERIES):
                queries = lined_up.centres(np.arange(first, min(first + _QUERIES, points.size)))
                _search(lined_up.tiles, position, queries, first, rows, near)
                advance(len(queries.lengths))

        share(work, -(-points.size // _QUERIES), points.size**2)
    back = np.argsort(order)
    return Neighbours(order[rows[back]], np.sqrt(np.maximum(-near[back, -1], 0)))


def _along_main_axis(points: Points) -> Floats:
    """Projections on a unit vector. Two points are at least as far apart as these are."""
    features = points.tiles[:, :-1]
    sample = np.hstack(list(features[:: len(features) // 8 + 1]))
    sample -= sample.mean(axis=1, keepdims=True)
    axis = sample.std(axis=1)
    for _ in range(8):
        axis = np.einsum("fi,i", sample, np.einsum("f,fi", axis, sample))
        axis /= np.linalg.norm(axis) or 1
    return np.einsum("f,tfl->tl", axis, features).ravel()[: points.size]


@kernel
def _search(
    tiles: Floats, position: Floats, queries: Centres, first: int, rows: Indices, near: Floats
) -> None:
    """Walk outwards along the axis, in both directions by turns, until no tile can matter."""
    found, last = np.empty(WIDTH), rows.shape[1] - 1
    home, idle = (first + len(queries.lengths) // 2) // WIDTH, 0
    for turn in range(1, 2 * len(tiles) + 1):
        tile = home + turn // 2 if turn % 2 else home - turn // 2
        idle += 1
        if idle > 2:
            return
        if not 0 <= tile < len(tiles):
            continue
        start, stop = tile * WIDTH, min((tile + 1) * WIDTH, len(position))
        for j in range(len(queries.lengths)):
            i = first + j
            apart = max(position[start] - position[i], position[i] - position[stop - 1], 0.0)
            if -apart * apart < near[i, last]:
                continue
            idle = 0
            lanes = closeness(tiles, tile, queries, j)
            if not any_above(lanes, near[i, last]):
                continue
            store(found, 0, lanes)
            for other in range(start, stop):
                value, place = found[other - start], last
                if value > near[i, last] and other != i:
                    while place and value > near[i, place - 1]:
                        near[i, place], rows[i, place] = near[i, place - 1], rows[i, place - 1]
                        place -= 1
                    near[i, place], rows[i, place] = value, other
