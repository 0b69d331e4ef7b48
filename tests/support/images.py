"""Builds container images with buildah, in a store of our own and without a registry."""

import os
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

from .programs import ROOT, TARGETS, build, require

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tailsnap/cluster")
BASE = "docker.io/library/debian:trixie-slim"
AGENT = "localhost/tailsnap:e2e"
PAUSE = "localhost/pause:1"
WORKLOAD = "localhost/checkout:1"
PYTHON_WORKLOAD = "localhost/python-shop:1"


def buildah(*arguments):
    store = ["--root", CACHE / "images", "--runroot", CACHE / "images-run"]
    return subprocess.run(
        ["buildah", *store, *arguments], stdout=subprocess.PIPE, text=True, check=True
    ).stdout.strip()


def build_image(tag, context, *flags):
    offline = ["--pull-never", "--isolation", "chroot", "--network", "host"]
    print(buildah("build", "--layers", *offline, *flags, "--tag", tag, context))
    return tag


def image_of(tag, dockerfile, *files):
    with tempfile.TemporaryDirectory() as context:
        Path(context, "Dockerfile").write_text(dockerfile)
        for file in files:
            shutil.copy2(file, context)
        return build_image(tag, context)


def base_image():
    require((CACHE / "base.done").exists(), "tests/e2e/install-cluster")
    if BASE not in buildah("images", "--format", "{{.Name}}:{{.Tag}}").split():
        image_of(BASE, "FROM scratch\nADD trixie.tar /\n", CACHE / "base/trixie.tar")
    return BASE


def agent_image(tag=AGENT, source=ROOT):
    """The project's Dockerfile. pip borrows the trust of this machine while it runs."""
    base_image()
    with tempfile.NamedTemporaryFile("w") as settings:
        settings.write("[global]\ncert = /etc/pip.crt\n")
        settings.flush()
        return build_image(
            tag,
            source,
            f"--volume={settings.name}:/etc/pip.conf:ro",
            f"--volume={Path(ssl.get_default_verify_paths().cafile).resolve()}:/etc/pip.crt:ro",
        )


def pause_image():
    dockerfile = 'FROM scratch\nCOPY busybox /\nCMD ["/busybox", "sleep", "1000000"]\n'
    return image_of(PAUSE, dockerfile, shutil.which("busybox"))


def workload_image():
    """Runs as its own user, from a file that no one else may read."""
    dockerfile = f"""
        FROM {base_image()}
        COPY --chown=1000:1000 --chmod=500 checkout /app/
        USER 1000:1000
        ENTRYPOINT ["/app/checkout"]
    """
    return image_of(WORKLOAD, dockerfile, build("checkout.c"))


def python_image():
    """gunicorn and Flask on the distribution's own Python."""
    dockerfile = f"""
        FROM {base_image()}
        RUN apt-get update && apt-get install --yes --no-install-recommends \\
            gunicorn python3-fastapi python3-flask
        COPY python_shop.py /app/
        WORKDIR /app
        USER 1000:1000
        ENTRYPOINT ["gunicorn", "--bind", "0.0.0.0:8000", "python_shop:flask_app"]
    """
    return image_of(PYTHON_WORKLOAD, dockerfile, TARGETS / "python_shop.py")


def run_in(tag, *command, directory, environment):
    """With this machine's network, and `directory` at the same path. Gives all that it printed."""
    container = buildah("from", "--pull-never", tag)
    flags = ["--isolation=chroot", "--network=host", f"--volume={directory}:{directory}:ro"]
    flags += [f"--env={name}={value}" for name, value in environment.items()]
    try:
        return buildah("run", *flags, container, "--", "sh", "-c", '"$@" 2>&1', "sh", *command)
    finally:
        buildah("rm", container)


def archive(tag, path):
    buildah("push", "--quiet", tag, f"docker-archive:{path}:{tag}")
    return path


def remove_replaced_images():
    """Each build after a change leaves the last one's 300 MB without a name."""
    for line in buildah("images", "--format", "{{.ID}} {{.Name}}").splitlines():
        if line.endswith("<none>"):
            buildah("rmi", line.split()[0])
