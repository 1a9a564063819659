import polars as pl

from siftwatch import read_flows
from siftwatch.study.synthetic import write_office_log


def test_a_day_has_rare_attacks_of_six_families_and_late_rows(office):
    flows = read_flows(office.monday)
    assert flows["uid"].is_unique().all()
    assert len(set(office.monday_truth.values())) == 6
    assert len(office.monday_truth) / flows.height < 0.03
    assert flows.select((pl.col("ts") < pl.col("ts").cum_max()).mean()).item() > 0.1


def test_it_is_seeded_and_writes_the_length_asked_for(tmp_path):
    logs = [tmp_path / name for name in "abc"]
    for log, seed in zip(logs, (1, 1, 2), strict=True):
        write_office_log(log, 170_000, seed)
    assert read_flows(logs[0]).height == 170_000
    assert logs[0].read_bytes() == logs[1].read_bytes() != logs[2].read_bytes()
