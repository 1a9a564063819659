import numpy as np
import polars as pl
import pytest
from traffic import make_flows

from siftwatch import SiftwatchError
from siftwatch.features.baseline import Baseline
from siftwatch.features.encoder import Encoder

TABLE = pl.DataFrame({"size": [0.0, 9.0, 99.0], "kind": ["a", "b", "a"], "label": ["x", "y", "z"]})


def test_numbers_are_log_scaled_and_text_is_one_hot():
    encoder = Encoder.fit(TABLE)
    assert encoder.names == ("size", "kind=a", "kind=b")
    assert encoder.transform(TABLE) == pytest.approx(np.array([[0, 1, 0], [0.5, 0, 1], [1, 1, 0]]))


def test_the_encoding_is_frozen():
    new = pl.DataFrame({"kind": ["never seen", None], "size": [198.0, float("inf")]})
    assert Encoder.fit(TABLE, log_scale=False).transform(new).tolist() == [[2, 0, 0], [1, 0, 0]]


def test_missing_columns_are_named():
    with pytest.raises(SiftwatchError, match="missing here: size"):
        Encoder.fit(TABLE).transform(TABLE.drop("size"))


def test_labels_ids_source_ports_and_the_date_are_not_features():
    flows = make_flows(range(20), src_bytes=range(20)).with_columns(label=pl.lit("benign"))
    disguised = flows.with_columns(
        uid=pl.col("uid") + "x",
        ts=pl.col("ts") + pl.duration(hours=1234),
        src_port=pl.int_range(20, dtype=pl.Int32),
        src_ip=pl.lit("10.9.9.9"),
        label=pl.lit("attack"),
    )
    encoder = Encoder.fit(flows)
    assert np.array_equal(encoder.transform(flows), encoder.transform(disguised))


def test_the_letter_case_of_a_tables_category_changes_nothing():
    clean = pl.DataFrame({"proto": ["tcp", "tcp", "udp", "udp", "udp", "tcp"]})
    mixed = pl.DataFrame({"proto": ["tcp", "TCP", "udp", "udp", "Udp", "tcp"]})
    for taught in (clean, mixed):
        encoder = Encoder.fit(taught)
        assert encoder.names == ("proto=tcp", "proto=udp")
        assert encoder.transform(mixed).tolist() == clean.to_dummies().to_numpy().tolist()


def test_only_values_well_past_the_usual_range_stand_out():
    baseline = Baseline.fit(pl.DataFrame({"size": range(100, 200)}), ["size"])
    assert [len(baseline.standouts({"size": size})) for size in (20, 100, 200, 400)] == [1, 0, 0, 1]
