import shutil
import signal
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import msgspec
import pytest

from support.programs import ROOT
from support.receivers import Receiver, eventually
from support.sample_traces import slow_call
from tailsnap.exporters.errors import SettingsError
from tailsnap.exporters.metrics import EXPORT_ERRORS, EXPORT_QUEUE_BYTES
from tailsnap.exporters.spool import decode_record

VERSION_1 = Path(__file__).with_name("spool-version-1.trace")


@pytest.fixture
def spool(tmp_path):
    return tmp_path / "spool"


@pytest.fixture
def http():
    with Receiver("http/protobuf") as receiver:
        yield receiver


def records(spool):
    return sorted(spool.glob("*.trace"))


def test_traces_survive_sigkill_during_an_outage(export, receiver, spool, outcomes):
    receiver.stop()
    script = f"""
import pathlib, sys
from support.sample_traces import slow_call
from tailsnap.exporters.outputs import ExportSettings, Metrics, Outputs
spool = pathlib.Path({str(spool)!r})
settings = ExportSettings((), {receiver.url!r}, {receiver.protocol!r}, spool_directory=spool)
with Outputs(settings, Metrics()) as outputs:
    for number in range(13):
        outputs.submit(slow_call(f"call{{number}}"), "t")
    sys.stdin.read()
"""
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, cwd=ROOT / "tests", stdin=subprocess.PIPE) as first:
        eventually(lambda: len(records(spool)) == 13)
        with pytest.raises(SettingsError, match="another Tailsnap"):
            export([], to=receiver, spool_directory=spool)
        first.kill()
    assert first.returncode == -signal.SIGKILL
    assert {path.stat().st_mode & 0o777 for path in records(spool)} == {0o600}

    receiver.start()
    export([slow_call("call13")], to=receiver, spool_directory=spool)
    assert [trace.name for trace in receiver.traces()] == [f"call{n}" for n in range(14)]
    assert (records(spool), outcomes()) == ([], {"exported": 1})


@pytest.mark.usefixtures("impatient")
def test_what_is_unsent_at_exit_is_counted_as_spooled(outputs, http, spool, outcomes, metrics):
    http.stop()
    with outputs(to=http, spool_directory=spool) as opened:
        for _ in range(3):
            opened.submit(slow_call(), "t")
        eventually(lambda: metrics.value(EXPORT_QUEUE_BYTES) == 3 * 4096)
    assert (len(records(spool)), outcomes(), opened.lost) == (3, {"spooled": 3}, 0)


def test_a_full_spool_keeps_its_bound_and_leaves_the_rest_in_memory(
    outputs, http, spool, outcomes, metrics
):
    http.stop()
    with outputs(to=http, spool_directory=spool, spool_size=5 * 4096) as opened:
        for _ in range(13):
            opened.submit(slow_call(), "t")
        eventually(lambda: metrics.value(EXPORT_ERRORS, output="spool", reason="full") == 8)
        assert len(records(spool)) == 5
        http.start()
        eventually(lambda: outcomes() == {"exported": 13})
    assert (len(http.traces()), records(spool)) == (13, [])


def test_a_spool_that_cannot_be_written_is_reported_and_survived(outputs, http, spool, caplog):
    with outputs(to=http, spool_directory=spool) as opened:
        shutil.rmtree(spool)
        opened.submit(slow_call(), "t")
    assert len(http.traces()) == 1
    assert "wait in memory only" in caplog.text


def test_a_version_1_record_is_still_sent(export, http, spool):
    spool.mkdir()
    shutil.copy(VERSION_1, spool / "0000000000000007.trace")
    export([], to=http, spool_directory=spool)
    [trace] = http.traces()
    assert (trace.name, trace.start, trace.status) == ("handle", 1700000000123456789, "error")
    assert (trace.trace_id[:8], trace.parent_id) == ("0af76519", "b7ad6b7169203331")
    assert (trace.time_in("flush", "[blocked]"), trace.resource["process.pid"]) == (30200000, 4121)


def test_damage_is_counted_and_what_is_not_ours_is_left_alone(export, http, spool, metrics):
    good = VERSION_1.read_bytes()
    spool.mkdir()
    files = {
        "0000000000000001.trace": good[:-1] + b"?",
        "0000000000000002.trace": b"",
        "0000000000000003.trace": good[:8] + struct.pack("<I", 2) + good[12:],
        "0000000000000004.trace": good,
        "0000000000000005.partial": good[:100],
        "notes.txt": b"mine",
    }
    for name, content in files.items():
        (spool / name).write_bytes(content)
    export([], to=http, spool_directory=spool)
    assert len(http.traces()) == 1
    assert {p.name for p in spool.iterdir()} == {"0000000000000003.trace", "notes.txt", "lock"}
    assert metrics.value(EXPORT_ERRORS, reason="corrupt") == 3
    assert metrics.value(EXPORT_ERRORS, reason="unknown_version") == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda envelope: envelope.update(trace_id=b"short"),
        lambda envelope: envelope.update(root_id=2**64 - 1),
        lambda envelope: envelope["trace"].update(spans=[]),
        lambda envelope: envelope["trace"]["spans"][0].update(parent=0),
        lambda envelope: envelope["trace"]["spans"][1].update(parent=-1),
        lambda envelope: envelope["trace"]["spans"][1].update(start=-1),
        lambda envelope: envelope["trace"]["spans"][1].update(attributes={"a": [1]}),
    ],
)
def test_a_good_checksum_does_not_excuse_a_bad_trace(damage):
    good = VERSION_1.read_bytes()
    envelope = msgspec.msgpack.decode(good[16:])
    damage(envelope)
    payload = msgspec.msgpack.encode(envelope)
    with pytest.raises(ValueError, match="not a trace"):
        decode_record(good[:12] + struct.pack("<I", zlib.crc32(payload)) + payload)


def test_a_spool_without_an_endpoint_is_refused(export, spool):
    with pytest.raises(SettingsError, match="no endpoint"):
        export([], spool_directory=spool)
