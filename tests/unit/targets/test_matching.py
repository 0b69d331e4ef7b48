import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tailsnap.agent.config.configuration import parse_configuration
from tailsnap.agent.targets.cgroup import parse_cgroups
from tailsnap.agent.targets.matching import candidate_rules, triggers_in_place
from tailsnap.agent.targets.pod import Pod, Pods
from tailsnap.agent.targets.pod_rules import grant_triggers
from tailsnap.agent.targets.process import Process, read_process
from tailsnap.agent.targets.resource import process_resource

ID, OTHER_ID, UNLISTED = "a" * 64, "b" * 64, "c" * 64
UID, OTHER_UID = (f"{digit * 8}-0000-0000-0000-000000000000" for digit in "12")
ASK = "[{function: f, slower_than: 10ms}]"
POD = Pod(UID, "cache", "redis-0", {"app": "redis"}, {ID: "server"}, triggers=ASK)
PODS = Pods([POD, Pod(OTHER_UID, "web", "nginx-0", {}, {OTHER_ID: "proxy"})])
IN_POD = f"/kubepods/pod{UID}/{ID}"


def configured(text):
    return parse_configuration(f"version: 1\n{text}".encode(), "a.yaml")


def in_cgroup(path):
    return Process(1 << 30, 1, 1, "/usr/bin/server", ("server",), parse_cgroups(f"0::{path}"))


def gets(rules, process):
    placement = PODS.locate(process.cgroups)
    return bool(triggers_in_place(candidate_rules(rules, process, placement), process, placement))


def matches(match, process):
    return gets(configured(f"triggers: [{{function: f, match: {{{match}}}}}]").rules, process)


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start(*command, **options):
            child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, **options
            )
            stack.enter_context(child)
            stack.callback(child.kill)
            child.stdin.write(b"\n")
            child.stdout.read(1)  # the echo says that exec is over
            return child.pid

        yield start


@pytest.mark.parametrize(
    ("match", "cgroup", "expected"),
    [
        ("executable: server", "/", True),
        ("executable: serve", "/", False),
        ("executable: [other, 'ser*']", "/", True),
        ("executable: '/usr/*/server'", "/", True),
        ("executable: /opt/server", "/", False),
        ("executable: server, namespace: cache", IN_POD, True),
        ("executable: server, namespace: web", IN_POD, False),
        ("executable: other, namespace: cache", IN_POD, False),
        ("namespace: '*'", "/", False),
        ("namespace: cache", f"/../{ID}", True),
        ("labels: {app: 'red*'}", IN_POD, True),
        ("labels: {app: redis, tier: '*'}", IN_POD, False),
        ("container: server", IN_POD, True),
        ("container: proxy", IN_POD, False),
        (f"container: {UNLISTED[:12]}", f"/docker/{UNLISTED}", True),
        ("container: c", f"/docker/{UNLISTED}", False),
        ("namespace: cache", f"/kubepods/pod{UID}/{UNLISTED}", False),
        ("namespace: cache, executable: server", f"/kubepods/pod{UID}/{UNLISTED}", True),
        ("unit: redis", "/system.slice/redis.service", True),
        ("unit: 'pg@*.service'", "/system.slice/system-pg.slice/pg@15-main.service/sub", True),
        ("unit: redis", "/system.slice/redis-sentinel.service", False),
        ("cgroup: /batch/", "/batch/job", True),
        ("cgroup: /batch", "/batch2", False),
        ("cgroup: '*/batch'", "/../../batch/job", True),
    ],
)
def test_every_key_given_must_hold(match, cgroup, expected):
    assert matches(match, in_cgroup(cgroup)) is expected


@pytest.mark.parametrize("name", ["link", "a-link-with-a-very-long-name", "odd) 1 (name"])
def test_a_program_started_through_a_link_matches_by_either_name(start, tmp_path, name):
    real, link = tmp_path / "real", tmp_path / name
    shutil.copy("/bin/cat", real)
    link.symlink_to(real)
    process = read_process(start(link))
    assert process.parent == os.getpid()
    for executable in ("real", name, real, link):
        assert matches(f"executable: '{executable}'", process)
    assert not matches(f"executable: '/elsewhere/{name}'", process)


def test_a_name_that_the_kernel_cut_short_is_not_another_programs(start, tmp_path):
    process = read_process(start(shutil.copy("/bin/cat", tmp_path / "fifteen-letters-and-more")))
    assert not matches("executable: fifteen-letters", process)


def test_a_deleted_executable_matches_by_the_path_that_it_had(start, tmp_path):
    pid = start(shutil.copy("/bin/cat", tmp_path / "server"))
    (tmp_path / "server").unlink()
    assert matches(f"executable: {tmp_path}/server", read_process(pid))


def test_tailsnap_and_its_workers_never_match(start):
    worker = start(sys.executable, "-uc", "print(input()); input()")
    assert not matches("executable: '*'", read_process(os.getpid()))
    assert not matches("executable: '*'", read_process(worker))
    assert matches("executable: '*'", read_process(start("cat")))


def test_a_zombie_is_no_process():
    with subprocess.Popen(["true"]) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert read_process(child.pid) is None


def test_a_resource_names_the_service_as_its_sdk_would_and_holds_no_secret(start):
    assert process_resource(start("cat", env={}))["service.name"] == "cat"
    environment = {
        "OTEL_SERVICE_NAME": "shop\x1b",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=no,service.version=1%2C2,k8s.pod.name=hunter2",
        "PASSWORD": "hunter2",
    }
    pid = start("cat", "-", "hunter2", env=environment)
    resource = process_resource(pid, {"service.name": "workload"})
    assert (resource["service.name"], resource["service.version"]) == ("shop\\x1b", "1,2")
    assert (resource["process.pid"], resource["process.executable.name"]) == (pid, "cat")
    assert "hunter2" not in repr(resource)


def test_the_process_knows_its_environment_better_than_its_pod_does(start):
    key = "deployment.environment.name"
    pid = start("cat", env={"OTEL_RESOURCE_ATTRIBUTES": f"{key}=staging"})
    assert process_resource(pid, {key: "annotated"})[key] == "staging"


def policy(settings=""):
    text = f"limits: {{overhead: 1%}}\nkubernetes: {{annotations: {{enabled: true, {settings}}}}}"
    return configured(text).annotations


@pytest.mark.parametrize(
    ("cgroup", "expected"),
    [
        (IN_POD, True),
        (f"{IN_POD}/nested/{OTHER_ID}", True),
        ("/system.slice/sshd.service", False),
        (f"/kubepods/pod{OTHER_UID}/{OTHER_ID}", False),
        (f"/kubepods/pod{OTHER_UID}/{OTHER_ID}/pod{UID}/{ID}", False),
        (f"/docker/{UNLISTED}/{ID}", False),
        (f"/kubepods/pod{UID}/crio-conmon-{ID}", False),
        (f"/kubepods/pod{UID}/{UNLISTED}", False),
    ],
)
def test_an_annotation_reaches_only_its_own_pods_containers(cgroup, expected):
    rules = grant_triggers(PODS, policy(), 256, {})[UID].granted
    assert gets(rules, in_cgroup(cgroup)) is expected


def test_a_pods_trigger_has_the_operators_limits_and_a_name_that_it_cannot_choose():
    pod = Pod(UID, "cache", "redis-0", triggers="{name: mine, function: f, slower_than: 1s}")
    (rule,) = grant_triggers(Pods([pod]), policy(), 256, {})[UID].granted
    assert (rule.trigger.name, rule.trigger.limits.overhead) == ("pod:cache/redis-0/1", 0.01)


@pytest.mark.parametrize(
    ("text", "settings", "refusal"),
    [
        (ASK, None, "enabled is false"),
        (ASK, "namespaces: [web]", "namespace is not in"),
        (ASK, "namespaces: []", "namespace is not in"),
        (ASK, "min_slower_than: 1s", "allows 1000ms and more"),
        ("{function: f, slower_than: 1s, still_running_after: 1us}", "", "allows 1ms"),
        ("{function: f}", "", '"slower_than" is missing'),
        ("{function: f, slower_than: 1s, limits: {overhead: unlimited}}", "", "unknown key"),
        ("{function: f, slower_than: 1s, match: {namespace: web}}", "", "unknown key"),
        ("{function: f, slower_than: 1s, attribute: a=arg0}", "", "allow_attributes"),
        ("[a, b, c, d, e]", "", "allows 4 a pod"),
        ("[" * 9000, "", "8192 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_annotation_beyond_what_the_operator_allows_is_refused(text, settings, refusal):
    pods = Pods([Pod(UID, "cache", "redis-0", triggers=text)])
    request = grant_triggers(pods, None if settings is None else policy(settings), 256, {})[UID]
    assert refusal in request.refusal
    assert not request.granted


def test_on_a_full_node_a_new_pod_waits_and_displaces_none():
    one, newcomer = policy("triggers_per_node: 1"), Pod(OTHER_UID, "web", "new", triggers=ASK)
    requests = grant_triggers(Pods([POD]), one, 256, {})
    requests = grant_triggers(Pods([newcomer, POD]), one, 256, requests)
    assert requests[UID].granted
    assert "as many triggers" in requests[OTHER_UID].refusal
    assert grant_triggers(Pods([newcomer]), one, 256, requests)[OTHER_UID].granted
