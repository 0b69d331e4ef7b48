"""What a package's own script does to its service, with Debian's tools on a made-up root."""

import os
import subprocess

from support.programs import ROOT

# What debhelper's scripts run. An exit status of 0 from `was-enabled` also means "not yet known".
POSTINST = """
update-rc.d shop defaults
if deb-systemd-helper --quiet was-enabled shop.service; then
    deb-systemd-helper enable shop.service
fi
"""
# Stands in for the download, and runs the package's script with the PATH that apt would give it.
APT_GET = """#!/bin/sh
for word; do
    case $word in DPkg::Path=*) PATH=${word#*=} exec sh -ec "$POSTINST" ;; esac
done
"""


def lay_out(root):
    files = {
        "bin/apt-get": APT_GET,
        "bin/id": "#!/bin/sh\necho 0\n",
        "lib/systemd/system/shop.service": "[Install]\nWantedBy=multi-user.target\n",
        "etc/init.d/shop": "### BEGIN INIT INFO\n# Default-Start: 2\n# Default-Stop: 0\n"
        "### END INIT INFO\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(0o755)


def run(root, command, postinst=POSTINST):
    environment = {
        "PATH": f"{root}/bin:/usr/sbin:{os.defpath}",
        "DPKG_ROOT": str(root),
        "DPKG_MAINTSCRIPT_PACKAGE": "shop",
        "POSTINST": postinst,
    }
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout


def install(root, **options):
    return run(root, [ROOT / "scripts/install-packages", "tailsnap-made-up-shop"], **options)


def enabled(root):
    links = [*root.glob("etc/rc?.d/S*"), *root.glob("etc/systemd/system/*.wants/*")]
    return [link.name for link in links]


def test_a_new_service_is_not_enabled_even_by_a_later_upgrade(tmp_path):
    lay_out(tmp_path)
    install(tmp_path)
    assert enabled(tmp_path) == []
    run(tmp_path, ["sh", "-ec", POSTINST])
    assert enabled(tmp_path) == []


def test_a_service_that_was_enabled_stays_so(tmp_path):
    lay_out(tmp_path)
    run(tmp_path, ["sh", "-ec", POSTINST])
    install(tmp_path)
    assert enabled(tmp_path) == ["S01shop", "shop.service"]
    assert not list(tmp_path.glob("etc/rc2.d/K*"))


def test_nothing_is_started(tmp_path):
    lay_out(tmp_path)
    starters = 'for n in invoke-rc.d deb-systemd-invoke; do realpath "$(command -v $n)"; done'
    found = install(tmp_path, postinst=starters).decode().split()
    assert found == [str(ROOT / "scripts/no-services")] * 2
