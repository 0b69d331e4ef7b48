"""Requests, timed at the socket."""

from ...config.settings import Trigger
from ...errors import InputError
from ..search import Search
from .interface import Hooks


async def socket_hooks(trigger: Trigger, search: Search) -> Hooks:
    raise InputError(
        f"process {search.pid} has no entry point for requests that Tailsnap knows",
        "Name the function that serves a request with --trigger.",
        reason="no_entry_point",
    )
