"""The one-node Kubernetes of tests/e2e/node, and what tests do in it."""

import contextlib
import ctypes
import json
import os
import subprocess

from . import images
from .backends import program
from .chart import CHART
from .programs import ROOT, require
from .receivers import eventually

NODE_NAME = "node1"
NODE_ADDRESS = "10.99.0.1"  # where pods reach servers that a test starts
PATIENCE = 240


@contextlib.contextmanager
def network_of(pid):
    """Moves this thread, and so whatever it starts, into the network namespace of `pid`."""

    def enter(namespace):
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
            raise OSError(ctypes.get_errno(), "setns")

    with open("/proc/thread-self/ns/net") as ours, open(f"/proc/{pid}/ns/net") as theirs:
        enter(theirs)
        try:
            yield
        finally:
            enter(ours)


@contextlib.contextmanager
def running_cluster(directory, *tags):
    """Starts a cluster that holds the images `tags`. Its logs stay in `directory`."""
    require(os.geteuid() == 0, "root")
    require((images.CACHE / "runtime.done").exists(), "tests/e2e/install-cluster")
    archives = [
        images.archive(tag, directory / f"image-{number}.tar")
        for number, tag in enumerate([images.pause_image(), *tags])
    ]

    def is_up():
        assert node.poll() is None, f"the node did not start; see the logs in {directory}"
        return (directory / "pid").exists()

    # In a session of its own, so that Ctrl-C cannot interrupt its cleaning up.
    command = [ROOT / "tests/e2e/node", directory, *archives]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as node:
        eventually(is_up, 3 * PATIENCE)
        for archive in archives:
            archive.unlink()
        with network_of(int((directory / "pid").read_text())):
            yield Cluster(directory)


class Cluster:
    def __init__(self, directory):
        self._environment = {
            "KUBECONFIG": directory / "kubeconfig",
            "HOME": directory / "var/home",
        }

    def kubectl(self, *arguments, input=None):
        return self._run(images.CACHE / "kubernetes/bin/kubectl", *arguments, input=input)

    def helm(self, *arguments, input=None):
        return self._run(program("helm"), *arguments, input=input)

    def apply(self, *objects, flags=()):
        together = {"apiVersion": "v1", "kind": "List", "items": objects}
        return self.kubectl("apply", *flags, "--filename=-", input=json.dumps(together))

    def install(self, namespace, values, *flags, chart=CHART):
        """Installs or upgrades the chart, and returns the agent's pod once it is ready."""
        repository, tag = images.AGENT.split(":")
        values = {"image": {"repository": repository, "tag": tag}, **values}
        flags += "--install", "--create-namespace", f"--namespace={namespace}", "--values=-"
        self.helm("upgrade", *flags, "tailsnap", chart, input=json.dumps(values))
        return self.pod(namespace, "daemonset/tailsnap")

    def pod(self, namespace, workload):
        """The one pod of `workload`, which is KIND/NAME, once it is ready."""
        try:
            self.kubectl("rollout", "status", "-n", namespace, workload, f"--timeout={PATIENCE}s")
        except AssertionError:
            print(self.kubectl("describe", "pods", "-n", namespace))
            raise

        def ready():
            pods = json.loads(self.kubectl("get", "pods", "-n", namespace, "-o", "json"))["items"]
            return [
                pod
                for pod in pods
                if pod["metadata"]["name"].startswith(workload.split("/")[1] + "-")
                and "deletionTimestamp" not in pod["metadata"]
                and any(each["ready"] for each in pod["status"].get("containerStatuses", ()))
            ]

        eventually(ready, PATIENCE)
        (pod,) = ready()
        return pod

    def _run(self, *command, input):
        result = subprocess.run(
            command, input=input, env=self._environment, capture_output=True, text=True
        )
        assert result.returncode == 0, f"{command[1:]}\n{result.stdout}{result.stderr}"
        return result.stdout
