"""The four labelled datasets, and one method's trials on them."""

import json
from functools import cache

from timing import data_folder

from siftwatch import read_flows
from siftwatch.study.protocol import distinct, labelled, run, split

DATASETS = {
    "KDD 99": "kdd99/kddcup.data_10_percent.gz",
    "NSL-KDD": "nsl-kdd",
    "UNSW-NB15": "unsw-nb15",
    "CIC-IDS2017": "cicids2017-improved",
}
SEEDS = range(5)
ATTACK_RATE = 0.02


@cache
def dataset(name):
    return distinct(labelled(read_flows(data_folder() / DATASETS[name])))


def rare_split(name, seed):
    return split(dataset(name), seed, attack_rate=ATTACK_RATE)


def trials(name, method, budgets, wrong=0.0, store=None, attack_rate=ATTACK_RATE, **options):
    """One record per dataset, seed and budget. A `store` folder keeps them for the next run."""
    records = []
    for data in DATASETS:
        for seed in SEEDS:
            path = store and store / f"{name} {data} {seed} {wrong} {max(budgets)}.json"
            if path and path.exists():
                measures = json.loads(path.read_text())
            else:
                sides = split(dataset(data), seed, attack_rate=attack_rate)
                results = run(sides, method, seed, budgets, wrong=wrong, **options)
                measures = [result._asdict() for result in results]
                if path:
                    store.mkdir(parents=True, exist_ok=True)
                    path.write_text(json.dumps(measures))
            about = {"method": name, "dataset": data, "seed": seed, "wrong": wrong}
            records += [about | measure | {"by_family": None} for measure in measures]
    return records
