"""The peer: zat reads the log and scikit-learn's trees judge it, with no context and no alerts.

python usual_pipeline.py load LOG | train LOG ATTACKS MODEL | detect LOG MODEL
"""

import pickle
import sys
from pathlib import Path

import numpy as np
from zat.log_to_dataframe import LogToDataFrame

VOLUMES = ["orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes", "id.resp_p"]
CATEGORIES = ["proto", "service", "conn_state"]


def load(log):
    return LogToDataFrame().create_dataframe(log)


def features(frame, categories):
    columns = [np.log1p(frame[name].fillna(0).to_numpy(np.float32)) for name in VOLUMES]
    columns.append(np.log1p(frame["duration"].dt.total_seconds().fillna(0).to_numpy(np.float32)))
    columns += [(frame[name] == value).to_numpy(bool, na_value=False) for name, value in categories]
    return np.column_stack(columns)


def train(log, attacks, model):
    """On 200 labels, as siftwatch has: 40 attacks and 160 other flows."""
    from sklearn.ensemble import ExtraTreesClassifier

    frame = load(log)
    attack = frame["uid"].isin(Path(attacks).read_text().split()).to_numpy()
    rng = np.random.default_rng(0)
    rows = np.r_[rng.choice(np.flatnonzero(attack), 40), rng.choice(np.flatnonzero(~attack), 160)]
    categories = [(name, value) for name in CATEGORIES for value in frame[name].dropna().unique()]
    trees = ExtraTreesClassifier(100, n_jobs=2, random_state=0)
    trees.fit(features(frame.iloc[rows], categories), attack[rows])
    Path(model).write_bytes(pickle.dumps((trees, categories)))


def detect(log, model):
    trees, categories = pickle.loads(Path(model).read_bytes())
    print(trees.predict(features(load(log), categories)).sum(), "flagged")


if __name__ == "__main__":
    {"load": load, "train": train, "detect": detect}[sys.argv[1]](*sys.argv[2:])
