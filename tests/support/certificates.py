"""Certificates for servers on loopback, from authorities that have no keyUsage."""

import subprocess

from .receivers import Tls


def _issue(directory, name, extension, issuer=None):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    made = Tls(directory / f"{name}.crt", directory / f"{name}.key")
    options = ["-config", "/dev/null", "-subj", f"/CN={name}", "-addext", extension]
    options += ["-out", made.certificate, "-keyout", made.key]
    options += ["-CA", issuer.certificate, "-CAkey", issuer.key] if issuer else []
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    return made


def authority(directory, name, issuer=None):
    return _issue(directory, name, "basicConstraints=critical,CA:TRUE", issuer)


def server_identity(directory, issuer, address="127.0.0.1"):
    return _issue(directory, "server", f"subjectAltName=IP:{address}", issuer)
