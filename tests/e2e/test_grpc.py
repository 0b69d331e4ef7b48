"""`auto:request` on gRPC, before and after it came to serve all calls from one function."""

import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from support.live import Attached, started


@pytest.mark.parametrize(("version", "mode"), [("v1.76.0", "exe"), ("v1.86.0", "pie")])
def test_slow_unary_calls_are_named_and_streams_are_not_slow(tmp_path, version, mode):
    shutil.copy(Path(__file__).with_name("grpc_service") / "main.go", tmp_path)
    for command in (
        "mod init service",
        f"get google.golang.org/grpc@{version}",
        "mod tidy",
        f"build -trimpath -buildmode={mode} -ldflags=-s",
    ):
        subprocess.run(["go", *command.split()], cwd=tmp_path, check=True)
    with started(tmp_path / "service") as server:
        server.ask()
        with Attached(server.pid, "--slower-than", "250ms") as tailsnap:
            server.ask("load")
            traces, log = tailsnap.stop(), tailsnap.log()
    names = Counter(
        trace.attributes.get("rpc.method") or trace.attributes["url.path"] for trace in traces
    )
    assert names == {"grpc.health.v1.Health/Check": 4, "/h2c": 1}, log
    joined = [each for each in traces if each.attributes.get("tailsnap.parent.source") == "header"]
    assert sorted(int(each.trace_id, 16) for each in joined) == [1, 2, 3]
    [h2c] = (each.attributes for each in traces if "url.path" in each.attributes)
    assert h2c["network.peer.address"] == "127.0.0.1"
