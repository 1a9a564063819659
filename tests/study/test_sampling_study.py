import numpy as np
import polars as pl
import pytest
from traffic import siftwatch

from siftwatch import SiftwatchError
from siftwatch.study.protocol import distinct, labelled
from siftwatch.study.sampling import Design, paper, reproduce
from siftwatch.study.sampling.experiment import STRATEGIES, algorithm_1, draw
from siftwatch.study.sampling.ranking import grid_means, verdict

SMALL = Design(
    rows=600, test_rows=100, initial=20, samples=2, batches=(30,), epochs=30, pick_samples=3
)


@pytest.fixture(scope="module")
def data():
    x = np.random.default_rng(0).integers(100, size=(3000, 2)).repeat(3, axis=0)
    return labelled(pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "label": (x[:, 0] > 70) * 1}))


def test_the_draw_is_balanced_and_on_distinct_rows_shares_nothing(data):
    pool, test = draw(distinct(data), SMALL)
    assert (len(pool), len(test), pool.attacks.sum() + test.attacks.sum()) == (500, 100, 300)
    assert not set(pool.flows.rows()) & set(test.flows.rows())
    with pytest.raises(SiftwatchError, match="needs 2,500"):
        draw(distinct(data), Design())


def test_strategies_start_alike_and_short_runs_are_prefixes_of_long_ones(data):
    design = Design(600, 100, 20, iterations=(1, 3), epochs=1000)
    sides = draw(data, design)
    long, other = (algorithm_1(sides, design, name, 1, 10) for name in ("committee", "random"))
    short = algorithm_1(
        sides, Design(600, 100, 20, iterations=(3,), epochs=1000), "committee", 1, 10
    )
    assert long[0] == other[0]
    assert long[-1] == short[-1]


def test_the_papers_tables_give_its_ranking_and_its_best_cell():
    cells = paper.reported()
    means = [grid_means(cells, "paper", strategy).mean() for strategy in paper.RANKING]
    assert means == pytest.approx([0.867, 0.860, 0.831], abs=5e-4)
    assert (cells.height, cells["accuracy"].max()) == (108, 0.9663)


@pytest.mark.parametrize(
    ("means", "expected"),
    [
        ((0.9, 0.8, 0.7), "holds."),
        ((0.8, 0.8, 0.8), "is not supported"),
        ((0.8, 0.8, 0.7), "holds only in part"),
        ((0.8, 0.9, 0.7), "is contradicted: uncertainty beats model-change"),
    ],
)
def test_the_verdict_follows_the_intervals(means, expected):
    noise = np.array([[0.01, -0.01, 0], [0, 0.01, -0.01], [-0.01, 0, 0.01]])
    cells = pl.DataFrame(
        {"protocol": "p", "strategy": name, "sample": n, "iterations": 3, "accuracy": mean + error}
        for name, mean, errors in zip(paper.RANKING, means, noise, strict=True)
        for n, error in enumerate(errors)
    )
    assert expected in verdict(cells, "p")


def test_a_small_grid_on_the_real_file(shared, tmp_path):
    findings = reproduce(shared / "data/kdd99", tmp_path, SMALL)
    results = pl.read_csv(tmp_path / "results.csv")
    assert results.columns == ["protocol", "strategy", "sample", "batch", "iterations", "accuracy"]
    assert results.drop("accuracy").n_unique() == len(results) == 2 * len(STRATEGIES) * 2 * 4
    assert set(results["iterations"]) == {0, 3, 5, 7}
    assert findings.repeated["published"] > 0.2
    assert findings.repeated["distinct"] == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "0.9588" in page  # from the paper's Table 9
    assert page.count("<svg") == 3


def test_the_command_says_which_file_is_missing(tmp_path):
    done = siftwatch("reproduce", "sampling-study", "--data", tmp_path, "--out", tmp_path, status=1)
    assert "does not hold kddcup.data_10_percent.gz" in done.stderr
