import os
from pathlib import Path

import pytest

from support.programs import build
from tailsnap.agent.binaries.local_files import LocalFiles
from tailsnap.agent.errors import TailsnapError
from tailsnap.agent.sandbox.memory_limit import worker_memory
from tailsnap.agent.sandbox.worker import Worker

MB = 1 << 20
V1, V2 = "memory.limit_in_bytes", "memory.max"
V1_UNLIMITED = 9223372036854771712


@pytest.mark.parametrize(
    ("cgroup", "root", "files", "megabytes"),
    [
        ("0::/", "/", {V2: 900 * MB}, 300),  # a container with a cgroup namespace
        ("0::/pod/a", "/", {f"pod/a/{V2}": "max", f"pod/{V2}": 600 * MB}, 200),
        ("0::/pod/a", "/", {f"pod/a/{V2}": 450 * MB, f"pod/{V2}": 600 * MB}, 150),
        ("0::/a", "/", {f"a/{V2}": "max", f"b/{V2}": 600 * MB}, 2048),
        ("0::/", "/", {V2: 60_000 * MB}, 2048),
        ("0::/", "/", {V2: 100 * MB}, 96),
        ("0::/", "/", {}, 2048),
        ("4:memory:/pod/a\n3:cpu:/\n0::/", "/pod/a", {V1: 900 * MB}, 300),
        ("4:memory:/a\\x2db:c", "/a\\134x2db:c", {V1: 900 * MB}, 300),
        ("4:cpu,memory:/a/b", "/", {f"a/b/{V1}": V1_UNLIMITED, f"a/{V1}": 600 * MB}, 200),
        ("4:memory:/a", "/", {f"a/{V1}": V1_UNLIMITED}, 2048),
        ("4:memory:/a", "/another", {V1: 600 * MB}, 2048),
    ],
)
def test_a_worker_gets_a_third_of_the_tightest_limit(tmp_path, cgroup, root, files, megabytes):
    kind = "cgroup cgroup rw,memory" if "memory" in cgroup else "cgroup2 cgroup2 rw"
    (tmp_path / "cgroup").write_text(f"{cgroup}\n")
    (tmp_path / "mountinfo").write_text(
        "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        f"40 20 0:36 {root} {tmp_path}/fs ro,relatime shared:9 - {kind}\n"
    )
    for name, limit in files.items():
        (tmp_path / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "fs" / name).write_text(f"{limit}\n")
    assert worker_memory(tmp_path) == megabytes * MB


def planners():
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    return [pid for pid in children if "planning" in Path(f"/proc/{pid}/cmdline").read_text()]


def test_a_worker_that_runs_out_of_memory_says_so_and_is_replaced(monkeypatch):
    monkeypatch.setattr("tailsnap.agent.sandbox.worker.worker_memory", lambda: 96 * MB)
    with (
        Worker("planning", idle_seconds=60) as worker,
        LocalFiles() as files,
        build("three_parts.c").open("rb") as program,
    ):

        def interpreter(name):
            return worker.call("interpreter", str, files, name, fd=program.fileno())

        assert "/ld-linux" in interpreter("name")
        [first] = planners()
        for size in (40 * MB, 100 * MB):  # too much to decode, and too much to receive
            with pytest.raises(TailsnapError, match="ran out of its 96 MB") as failure:
                interpreter("x" * size)
            assert failure.value.reason == "worker_out_of_memory"
        assert "/ld-linux" in interpreter("name")
        [second] = planners()
        assert first != second
