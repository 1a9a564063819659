"""How many answers the default method needs, beside scikit-activeml's strategies.

Rare attacks and a cold start, on four datasets with five seeds each: see docs/default-method.md.
"""

import argparse
from pathlib import Path

import polars as pl
from answers_peers import STRATEGIES, Peer
from answers_trials import DATASETS, trials
from matplotlib import rc_context
from matplotlib.figure import Figure
from timing import print_table

from siftwatch.study.report import line_styles

BUDGETS = [10, 20, 30, 50, 70, 100, 150, 200, 300, 400]
SHOWN = [50, 100, 200, 400]
OURS = "siftwatch"


def measure(budgets, wrong, store):
    records = trials(OURS, "default", budgets, wrong)
    for name in STRATEGIES:
        records += trials(name, Peer, budgets, wrong, store, strategy=name)
    return pl.DataFrame(records)


def means(results, *keys):
    measures = "family_recall", "recall", "false_alarms", "families_shown"
    return results.group_by(*keys, maintain_order=True).agg(pl.mean(*measures))


def report(clean, noisy):
    print("Family recall, mean of the four datasets\n")
    shown = clean.filter(pl.col("answers").is_in(SHOWN))
    overall = means(shown, "method", "answers").pivot(
        "answers", index="method", values="family_recall"
    )
    print_table(
        ["Answers", *SHOWN], ([name, *(f"{v:.3f}" for v in row)] for name, *row in overall.rows())
    )

    print("Family recall: siftwatch (the best peer on that dataset at that budget)\n")
    each = means(shown, "dataset", "answers", "method")
    ours = pl.col("family_recall").filter(pl.col("method") == OURS).first()
    best = pl.col("family_recall").filter(pl.col("method") != OURS).max()
    pairs = each.group_by("dataset", "answers", maintain_order=True).agg(ours=ours, best=best)
    print_table(
        ["Answers", *SHOWN],
        (
            [name, *(f"{a:.2f} ({b:.2f})" for _, _, a, b in pairs.filter(dataset=name).rows())]
            for name in DATASETS
        ),
    )

    print("After 200 answers; recall and false alarms are at each method's own threshold\n")
    rows = []
    for name in (OURS, *STRATEGIES):
        right = means(clean.filter(method=name, answers=200), "dataset")
        wrong = noisy.filter(method=name)
        rows.append(
            [
                name,
                f"{right['families_shown'].mean():.0%}",
                f"{right['recall'].mean():.3f}",
                f"{right['false_alarms'].max():.2%}",
                f"{wrong['family_recall'].mean():.3f}",
            ]
        )
    header = ["Families shown", "Recall", "False alarms, worst dataset", "Family recall, 5% wrong"]
    print_table(["Method", *header], rows)


def draw(results, path, by_dataset):
    styles = line_styles([OURS, *STRATEGIES], baseline="Random")
    panels = DATASETS if by_dataset else ["Mean of four datasets, 2% attacks"]
    figure = Figure((9, 6) if by_dataset else (7, 4), layout="constrained")
    plots = figure.subplots(1 + by_dataset, 1 + by_dataset, sharex=True, sharey=True, squeeze=False)
    for title, plot in zip(panels, plots.flat, strict=True):
        curves = means(
            results.filter(dataset=title) if by_dataset else results, "method", "answers"
        )
        for name, style in styles.items():
            curve, width = curves.filter(method=name), 2.5 if name == OURS else 1.2
            plot.plot(curve["answers"], curve["family_recall"], lw=width, ms=4, **style)
        plot.set(title=title, xlabel="Answers", ylabel="Family recall", xlim=0, ylim=(0, 1.02))
        plot.grid(alpha=0.25)
        plot.label_outer()
    plot.legend(loc="lower right", ncols=2, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, help="a folder to keep the peers' slow trials in")
    parser.add_argument("--images", type=Path, help="a folder to draw the curves in")
    options = parser.parse_args()
    clean = measure(BUDGETS, 0.0, options.store)
    report(clean, measure([200], 0.05, options.store))
    if options.images:
        draw(clean, options.images / "answers.svg", by_dataset=False)
        draw(clean, options.images / "answers-by-dataset.svg", by_dataset=True)


if __name__ == "__main__":
    main()
