"""The accuracies that Alqaralleh, Alshraideh and Alrodan report in their Tables 3 to 14."""

import polars as pl

CITATION = (
    "Alqaralleh, Alshraideh and Alrodan (2018), “A Comparison Study between Different Sampling "
    "Strategies for Intrusion Detection System of Active Learning Model”"
)
RANKING = ("model-change", "uncertainty", "committee")  # the paper's conclusion, best first
FIRST_TABLE = {50: 3, 30: 9}  # by batch; each further initial sample has the next table
FIRST_FIGURES = {50: (5, 8), 30: (14, 17)}  # by batch: one per strategy, then one per sample

# By batch and strategy: for each initial sample, the accuracy after 3, 5 and 7 iterations.
_ACCURACY = {
    (50, "model-change"): [
        (0.8863, 0.8963, 0.8513),
        (0.8050, 0.7913, 0.8063),
        (0.9338, 0.8950, 0.9363),
        (0.8625, 0.8300, 0.8375),
        (0.9138, 0.8663, 0.8100),
        (0.9125, 0.8863, 0.9488),
    ],
    (50, "uncertainty"): [
        (0.8863, 0.8900, 0.9238),
        (0.7600, 0.7938, 0.9275),
        (0.8050, 0.8388, 0.8225),
        (0.7638, 0.8513, 0.7725),
        (0.7600, 0.7600, 0.8513),
        (0.9663, 0.9550, 0.9625),
    ],
    (50, "committee"): [
        (0.9575, 0.8925, 0.9625),
        (0.7475, 0.7263, 0.7513),
        (0.7513, 0.7025, 0.7175),
        (0.9263, 0.8563, 0.9100),
        (0.920, 0.840, 0.841),
        (0.9550, 0.9588, 0.9550),
    ],
    (30, "model-change"): [
        (0.9338, 0.8938, 0.9550),
        (0.8125, 0.7838, 0.8175),
        (0.9000, 0.8238, 0.9500),
        (0.8350, 0.7188, 0.8263),
        (0.8563, 0.7925, 0.8363),
        (0.9650, 0.8950, 0.9563),
    ],
    (30, "uncertainty"): [
        (0.9550, 0.9588, 0.9550),
        (0.9050, 0.7875, 0.7600),
        (0.9413, 0.9325, 0.7850),
        (0.7975, 0.7863, 0.7288),
        (0.8200, 0.8913, 0.7900),
        (0.9650, 0.9550, 0.9575),
    ],
    (30, "committee"): [
        (0.7688, 0.7600, 0.7863),
        (0.7688, 0.7600, 0.7688),
        (0.8325, 0.7913, 0.8513),
        (0.7600, 0.7188, 0.7563),
        (0.7913, 0.7800, 0.7800),
        (0.9550, 0.9638, 0.9550),
    ],
}


def reported() -> pl.DataFrame:
    """In the columns of our own results, with "paper" as the protocol."""
    cells = [
        ("paper", strategy, sample, batch, iterations, accuracy)
        for (batch, strategy), samples in _ACCURACY.items()
        for sample, accuracies in enumerate(samples, 1)
        for iterations, accuracy in zip((3, 5, 7), accuracies, strict=True)
    ]
    columns = ["protocol", "strategy", "sample", "batch", "iterations", "accuracy"]
    return pl.DataFrame(cells, columns, orient="row")
