import numpy as np

from siftwatch.strategies.boundary import boundary_neighbourhood

RING = (np.arange(12)[:, None] + [-1, 1]) % 12
UNLABELLED = np.zeros(12, int)


def test_without_labels_it_asks_nearest_the_boundary_and_skips_neighbours():
    scores = np.arange(12) - 4.1
    assert boundary_neighbourhood(scores, RING, UNLABELLED, 3).tolist() == [4, 6, 2]


def test_an_edge_in_either_direction_makes_neighbours():
    one_way = np.array([[3], [0], [3], [2]])
    assert boundary_neighbourhood(np.arange(4.0), one_way, UNLABELLED[:4], 2).tolist() == [0, 2]


def test_it_prefers_attacks_surroundings_and_avoids_normal_ones():
    marks = UNLABELLED.copy()
    marks[[2, 8]] = 1, -1
    order = boundary_neighbourhood(np.ones(12), RING, marks, 12).tolist()
    assert order[:2] == [7, 9]
    assert set(order) == set(range(12)) - {2, 8}
    assert 1 not in order[:4]


def test_delta_trades_the_boundary_against_the_neighbourhood():
    marks, scores = UNLABELLED.copy(), np.arange(12.0)
    marks[8] = -1
    assert boundary_neighbourhood(scores, RING, marks, 1, delta=1).tolist() == [0]
    assert boundary_neighbourhood(scores, RING, marks, 1, delta=0.1).tolist() == [7]


def test_it_keeps_to_allowed_rows_and_to_what_is_left():
    allowed = np.arange(12) >= 10
    assert boundary_neighbourhood(np.zeros(12), RING, UNLABELLED, 5, allowed=allowed).tolist() == [
        10,
        11,
    ]
    assert not len(boundary_neighbourhood(np.zeros(12), RING, np.ones(12, int), 5))
