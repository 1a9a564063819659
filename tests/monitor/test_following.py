"""Every byte of a log arrives once and in order, however it is written, rotated and resumed."""

import gzip
import json
import os
import random
import shutil
import time
from dataclasses import asdict

import pytest

from siftwatch import SiftwatchError
from siftwatch.monitor.following import FollowedFile, Place

HEADER = b"#separator \\x09\n#fields\tts\tuid\n"


class Sensor:
    """Writes numbered lines, and keeps all that it has written."""

    def __init__(self, path):
        self.path, self.written, self.rotations = path, b"", 0
        self.write(0, HEADER)

    def write(self, lines, opening=b""):
        data = opening + b"".join(b"%d line %d\n" % (len(self.written), i) for i in range(lines))
        with self.path.open("ab") as file:
            file.write(data)
        self.written += data

    def rotate(self, how):
        self.rotations += 1
        old = self.path.with_name(f"{self.path.name}.{self.rotations}")
        (shutil.copy if how == "copy" else shutil.move)(self.path, old)
        self.path.write_bytes(b"")
        if how == "gzip":
            old.with_name(f"{old.name}.gz").write_bytes(gzip.compress(old.read_bytes()))
            old.unlink()
        # File times are coarse; real rotations are more than one tick apart.
        self.path.touch()
        tick = self.path.stat().st_mtime_ns
        while self.path.stat().st_mtime_ns == tick:
            time.sleep(0.001)
            self.path.touch()
        self.write(0, HEADER)


def drain(follower):
    return b"".join(iter(lambda: follower.read().data, b""))


def restarted(follower):
    follower.close()
    return FollowedFile(follower.path, Place(**json.loads(json.dumps(asdict(follower.place)))))


@pytest.fixture
def sensor(tmp_path):
    (tmp_path / "current").mkdir()
    return Sensor(tmp_path / "current/conn.log")


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_writes_rotations_and_restarts(sensor, seed):
    draw, follower, read = random.Random(seed), FollowedFile(sensor.path, Place()), b""
    for _ in range(25):
        sensor.write(draw.choice([1, 30, 600]))
        if draw.random() < 0.35:
            sensor.rotate(draw.choice(["rename", "copy", "gzip"]))
        if draw.random() < 0.3:
            follower = restarted(follower)
        for _ in range(draw.choice([0, 0, 1, 3])):
            read += follower.read().data
    assert read + drain(follower) == sensor.written


def test_a_renamed_log_is_read_until_the_sensor_reopens(sensor):
    log, follower = sensor.path, FollowedFile(sensor.path, Place())
    read = drain(follower)
    sensor.path = log.rename(log.with_name("anything"))
    log.touch()
    for _ in range(2):
        read += drain(follower)
        sensor.write(5)
    sensor.path = log
    sensor.write(5, HEADER)
    assert read + drain(follower) == sensor.written


def test_a_log_truncated_and_refilled_past_the_old_place_is_read_from_its_start(sensor):
    sensor.write(600)
    follower = FollowedFile(sensor.path, Place())
    read = drain(follower)
    sensor.path.write_bytes(b"")
    sensor.write(2000, HEADER)
    assert read + drain(follower) == sensor.written


def test_a_log_replaced_by_a_longer_copy_is_not_read_again(sensor):
    sensor.write(600)
    log, follower = sensor.path, FollowedFile(sensor.path, Place())
    read = drain(follower)
    sensor.path = shutil.copy(log, log.with_name(".draft"))
    sensor.write(5)
    sensor.path.replace(log)
    assert read + drain(follower) == sensor.written


def test_zeeks_archive_is_searched_after_a_restart(sensor, tmp_path):
    sensor.write(600)
    follower = FollowedFile(sensor.path, Place())
    read = drain(follower)
    (tmp_path / "2026-03-02").mkdir()
    for hour in (1, 2):
        sensor.write(600)
        archived = tmp_path / f"2026-03-02/conn.0{hour}:00:00-0{hour + 1}:00:00.log.gz"
        archived.write_bytes(gzip.compress(sensor.path.read_bytes()))
        os.utime(archived, (time.time() + hour,) * 2)
        sensor.path.unlink()
        sensor.write(3, HEADER)
    assert read + drain(restarted(follower)) == sensor.written


def test_earlier_rotations_other_logs_and_backups_are_left_alone(sensor):
    sensor.write(600)
    sensor.rotate("rename")
    start = len(sensor.written) - len(HEADER)
    follower = FollowedFile(sensor.path, Place())
    read = drain(follower)
    sensor.write(600)
    shutil.copy(sensor.path, sensor.path.with_name("conn.log.old"))
    sensor.path.with_name("conn-summary.log").write_text("a report\n")
    assert read + drain(restarted(follower)) == sensor.written[start:]


@pytest.mark.parametrize("name", [".", "conn.log.gz", "nowhere/conn.log"])
def test_what_cannot_be_followed_is_refused(tmp_path, name):
    with pytest.raises(SiftwatchError, match=tmp_path.name):
        FollowedFile(tmp_path / name, Place())
