"""The limit on open files, which can strike in any system call and under any other error."""

import errno
import fcntl
import logging
import os
import resource
from contextlib import suppress

from .errors import TailsnapError

log = logging.getLogger(__name__)

TO_TRACE = 96  # the BPF maps and programs, the workers, and one process with a few libraries
TO_START = 24
_MARGIN = 16
_RAISE = "Raise the hard limit: ulimit -n in a shell, or LimitNOFILE= in a systemd unit."


def require_descriptors(count: int) -> None:
    """Refuses early, since code that looks for an optional file takes any failure for absence."""
    if (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[1]) < count:
        raise _too_few(f"the limit on open files is {limit}, and this needs at least {count}")


def shortage_behind(error: BaseException | None) -> TailsnapError | None:
    """Goes by the text too, which is all that comes from a child process or from dlopen."""
    while error and not (isinstance(error, TailsnapError) and error.reason == "no_descriptors"):
        if os.strerror(errno.ENFILE) in str(error):
            cause = "this machine is out of file descriptors"
            return TailsnapError(cause, "Raise the sysctl fs.file-max.", reason="no_descriptors")
        if os.strerror(errno.EMFILE) in str(error):
            return _too_few(f"out of file descriptors: the limit on open files is {_limit():,}")
        error = error.__cause__ or error.__context__
    return None


class DescriptorWatch:
    """Warns each time that the process comes close to its limit."""

    def __init__(self) -> None:
        self._was_short = False

    def check(self) -> None:
        # The kernel gives out the lowest free number, so the highest are the last to be used.
        limit = _limit()
        is_short = any(map(_is_open, range(max(0, limit - _MARGIN), limit)))
        if is_short and not self._was_short:
            cause = f"nearly all {limit:,} file descriptors are in use, so calls may be missed"
            log.warning("%s", _too_few(cause))
        self._was_short = is_short


def _too_few(cause: str) -> TailsnapError:
    return TailsnapError(cause, _RAISE, reason="no_descriptors")


def _limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _is_open(fd: int) -> bool:
    with suppress(OSError):
        fcntl.fcntl(fd, fcntl.F_GETFD)
        return True
    return False
