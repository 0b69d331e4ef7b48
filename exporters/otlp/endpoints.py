"""Where and how to send OTLP, from the settings and the standard OTEL_* variables.

The exporters could read most of these themselves, but they log a malformed header in full, find a
missing certificate only at the first request, and take the timeout in the wrong unit.
"""

import base64
import contextlib
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import SplitResult, unquote, urlsplit

from ..errors import SettingsError
from ..text import printable

logger = logging.getLogger(__name__)

Signal = Literal["traces", "metrics"]
GRPC = "grpc"
HTTP = "http/protobuf"
_GRPC_PORT = 4317
_SHORTEST_SECRET = 4


@dataclass(frozen=True, slots=True)
class Endpoint:
    signal: Signal
    protocol: str
    url: str = field(repr=False)  # its query may hold a token
    headers: Mapping[str, str] = field(repr=False)
    timeout: float
    gzip: bool
    authority_file: str | None
    certificate_file: str | None
    key_file: str | None

    @property
    def secure(self) -> bool:
        return self.url.startswith("https:")

    @property
    def name(self) -> str:
        """Fit for a log."""
        url = urlsplit(self.url)
        return f"{url.scheme}://{url.netloc}"

    def redact(self, text: str) -> str:
        """Makes a receiver's or a library's message fit for a log. Either may quote the request."""
        query = urlsplit(self.url).query
        values = [*self.headers.values(), query, *re.findall(r"=([^&]+)", query)]
        scheme, _, credentials = self.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic":
            with contextlib.suppress(ValueError):
                values.append(base64.b64decode(credentials).decode().partition(":")[2])
        words = {word for value in values for word in (value, *value.split()[1:])}
        for word in sorted(words, key=len, reverse=True):
            if len(word) >= _SHORTEST_SECRET:
                text = text.replace(word, "[redacted]")
        return printable(text, 300)


def resolve_endpoints(
    endpoint: str | None, protocol: str | None
) -> tuple[Endpoint | None, Endpoint | None]:
    """For traces and for metrics. The arguments win over the variables."""
    return _resolve("traces", endpoint, protocol), _resolve("metrics", endpoint, protocol)


def milliseconds(name: str, text: str, default: float) -> float:
    """In seconds. A bad value is not fatal: it may be meant for the traced program's own SDK."""
    if re.fullmatch(r"[0-9]{3,9}", text) and int(text) >= 100:
        return int(text) / 1000
    if text:
        _warn_once(f"ignoring {name}: it must be a number of milliseconds, 100 or more")
    return default


def _resolve(signal: Signal, given: str | None, protocol: str | None) -> Endpoint | None:
    def names(suffix: str) -> tuple[str, str]:
        return f"OTEL_EXPORTER_OTLP_{signal.upper()}_{suffix}", f"OTEL_EXPORTER_OTLP_{suffix}"

    def variable(suffix: str) -> tuple[str, str]:
        own, general = names(suffix)
        name = own if _get(own) else general
        return name, _get(name)

    def choice(suffix: str, *known: str) -> str:
        own, general = names(suffix)
        return _choice(own, *known) or _choice(general, *known)

    source, text = ("the OTLP endpoint", given.strip()) if given else variable("ENDPOINT")
    if not (given or text):
        return None
    switched_off = _choice(f"OTEL_{signal.upper()}_EXPORTER", "otlp", "none") == "none"
    if given:
        # An endpoint given by hand asks for traces, whatever the variables say.
        switched_off &= signal == "metrics"
    else:
        switched_off |= _choice("OTEL_SDK_DISABLED", "true", "false") == "true"
    if switched_off:
        return None

    url = _parse_url(source, text, insecure=choice("INSECURE", "true", "false") == "true")
    protocol = _protocol(protocol) if protocol else choice("PROTOCOL", GRPC, HTTP)
    protocol = protocol or (GRPC if url.port == _GRPC_PORT else HTTP)
    headers = _headers(*variable("HEADERS"), protocol)
    if url.username or url.password:
        user = unquote(f"{url.username}:{url.password or ''}").encode(errors="surrogateescape")
        headers.setdefault("authorization", f"Basic {base64.b64encode(user).decode()}")
        url = url._replace(netloc=url.netloc.rpartition("@")[2])
    if protocol == GRPC:
        port = "" if url.port else ":443" if url.scheme == "https" else ":80"
        url = SplitResult(url.scheme, url.netloc + port, "", "", "")
    elif signal.upper() not in source:  # only a signal's own variable is taken as it is
        base = url.path.rstrip("/").removesuffix("/v1/traces")
        url = url._replace(path=f"{base}/v1/{signal}")

    if signal == "metrics":  # there is nothing to choose, but another wish gets its warning
        _choice(names("TEMPORALITY_PREFERENCE")[0], "cumulative")
        _choice(names("DEFAULT_HISTOGRAM_AGGREGATION")[0], "explicit_bucket_histogram")
    files = [variable(each) for each in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")]
    if url.scheme == "https":
        _check_tls(*files)
    elif any(path for _, path in files):
        _warn_once("the OTLP certificates are not used, because the endpoint is not https://")
    authority, certificate, key = (path or None for _, path in files)
    timeout = milliseconds(*variable("TIMEOUT"), default=10)
    gzip = choice("COMPRESSION", "gzip", "none") == "gzip"
    return Endpoint(
        signal, protocol, url.geturl(), headers, timeout, gzip, authority, certificate, key
    )


def _get(name: str) -> str:
    return os.environ.get(name, "").strip()


def _choice(name: str, *known: str) -> str:
    """As OpenTelemetry specifies, an unknown value is warned of, and then counts as unset."""
    text = _get(name)
    if text.lower() in ("", *known):
        return text.lower()
    _warn_once(f'ignoring {name}="{printable(text, 64)}": Tailsnap has only {" and ".join(known)}')
    return ""


_warned: set[str] = set()


def _warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        logger.warning("%s", message)


def _parse_url(source: str, text: str, insecure: bool) -> SplitResult:
    if "://" not in text:
        text = ("http://" if insecure else "https://") + text
    try:
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            url.hostname.encode("idna")
            if text.isprintable() and " " not in text:
                return url
    except ValueError:
        pass
    # The text is not quoted, as it may hold a password.
    raise SettingsError(
        f"{source} is not an http:// or https:// URL with a host and a valid port",
        "Write it like http://collector:4318, or http://collector:4317 for gRPC.",
    )


def _protocol(text: str) -> str:
    if text.lower() not in (GRPC, HTTP):
        raise SettingsError(f'the OTLP protocol is "{text}"', f"Choose {GRPC} or {HTTP}.")
    return text.lower()


def _headers(source: str, text: str, protocol: str) -> dict[str, str]:
    headers = {}
    token = r"[-_.0-9a-z]+" if protocol == GRPC else r"[-_.0-9a-z!#$%&'*+^`|~]+"
    for number, entry in enumerate(filter(str.strip, text.split(",")), 1):
        key, equals, value = (unquote(part).strip() for part in entry.partition("="))
        if not (equals and re.fullmatch(token, key.lower()) and re.fullmatch(r"[ -~]*", value)):
            raise SettingsError(
                f"entry {number} of {source} is not a valid header",
                "Write name=value,name=value in printable ASCII, and a comma in a value as %2C.",
            )
        headers[key.lower()] = value
    return headers


def _check_tls(
    authority: tuple[str, str], certificate: tuple[str, str], key: tuple[str, str]
) -> None:
    import ssl

    if bool(certificate[1]) != bool(key[1]):
        raise SettingsError(f"{certificate[0]} and {key[0]} go together", "Set both or neither.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    names = authority[0]
    try:
        if authority[1]:
            context.load_verify_locations(authority[1])
        names = f"{certificate[0]} and {key[0]}"
        if certificate[1]:
            context.load_cert_chain(certificate[1], key[1], password="")  # never prompt
    except OSError as error:
        raise SettingsError(
            f"cannot load {names}: {error.strerror}",
            "Name readable PEM files; a key must match its certificate and have no password.",
        ) from None
