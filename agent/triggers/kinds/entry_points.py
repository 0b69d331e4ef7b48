"""Requests, timed at the function or probe through which a known server passes each one."""

from ...config.settings import Trigger
from ...config.trigger_spec import parse_trigger_spec
from ...errors import TailsnapError
from ..search import Search
from .function import FunctionHooks
from .interface import Hooks


async def entry_point_hooks(trigger: Trigger, search: Search) -> Hooks | None:
    """None when the process is not a known server."""
    try:
        spec = parse_trigger_spec("net/http.serverHandler.ServeHTTP")
        return FunctionHooks(trigger, await search.find(spec))
    except TailsnapError:
        return None
