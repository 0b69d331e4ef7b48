"""What may be said of an HTTP/1 exchange, from the first bytes of its request and its reply.

The bytes are a stranger's, hold secrets, and usually stop in mid-message. Nothing here raises.
"""

import email.message  # noqa: F401  (the parser imports it late, when the sandbox is shut)
import re
from dataclasses import dataclass
from email.parser import HeaderParser

from ...exporters import attributes as names
from ...exporters.model import Attributes
from ...exporters.text import printable
from ...exporters.trace_context import parse_traceparent

# OpenTelemetry's list. A client can make up any other, so those do not name a span.
_METHODS = frozenset(
    ("CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE")
)
_REQUEST_LINE = re.compile(rb"[\r\n]*([A-Z][A-Z_-]{0,31}) +([^ \r\n]*)([^\n]*)(\n?)")
_VERSION = re.compile(rb" HTTP/1\.\d *\r?\Z")
_PATH = re.compile(rb"(?P<origin>[A-Za-z][A-Za-z0-9+.-]*://[^/?#]*)?(?P<path>/[^?#]*|\*\Z)?")
_STATUS_LINE = re.compile(rb"HTTP/1\.\d +([1-9]\d\d)(?!\d)")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_SWITCHING_PROTOCOLS = 101


@dataclass(frozen=True, slots=True)
class Exchange:
    """Whatever the bytes did not show is empty."""

    method: str = ""
    path: str = ""
    status: int = 0
    traceparent: str = ""  # only ever a valid one
    operation: tuple[str, str] | None = None  # where it is not HTTP: an attribute, and the name
    peer: str = ""
    server_port: int = 0

    @property
    def name(self) -> str:
        """For the root span."""
        if self.operation:
            return self.operation[1]
        return "HTTP" if self.method and self.method not in _METHODS else self.method

    @property
    def attributes(self) -> Attributes:
        if self.operation:
            return dict([self.operation])
        is_other = self.name != self.method
        known: Attributes = {
            names.HTTP_METHOD: "_OTHER" if is_other else self.method,
            names.HTTP_METHOD_ORIGINAL: self.method if is_other else "",
            names.URL_PATH: self.path,
            names.HTTP_STATUS: self.status,
            names.PEER_ADDRESS: self.peer,
            names.SERVER_PORT: self.server_port,
        }
        return {name: value for name, value in known.items() if value}


def parse_exchange(request: bytes, response: bytes) -> Exchange:
    status = _status(response)
    if not (line := _REQUEST_LINE.match(request)):
        return Exchange(status=status)
    method, target, rest, is_whole = line[1].decode(), line[2], line[3], bool(line[4])
    if not (_VERSION.search(rest) if is_whole else method in _METHODS):
        return Exchange(status=status)  # it may be a piece of a body
    path = _path(target, is_cut=line.end(2) == len(request))
    return Exchange(method, path, status, _traceparent(request[line.end(3) :]))


def _path(target: bytes, *, is_cut: bool) -> str:
    parts = _PATH.match(target)
    if not parts or not parts[0]:
        return ""
    may_go_on = is_cut and parts.end() == len(target)
    if not parts["path"]:
        return "" if may_go_on else "/"
    return printable(parts["path"] + ("…".encode() if may_go_on else b""))


def _traceparent(rest: bytes) -> str:
    """`rest` starts with the newline that ends the request line."""
    end = _END_OF_HEAD.search(rest)
    whole_lines = rest[1 : end.start() if end else max(0, rest.rfind(b"\n"))]
    headers = HeaderParser().parsestr(whole_lines.decode("latin-1"))
    # Of several, W3C Trace Context says to trust none.
    values = headers.get_all("traceparent", [])
    context = parse_traceparent(values[0]) if len(values) == 1 else None
    return context.traceparent if context else ""


def _status(response: bytes) -> int:
    """Of the final reply, after any such as 100 Continue."""
    at = 0
    while line := _STATUS_LINE.match(response, at):
        if (status := int(line[1])) >= 200 or status == _SWITCHING_PROTOCOLS:
            return status
        if not (end := _END_OF_HEAD.search(response, line.end())):
            break
        at = end.end()
    return 0
