"""Follows the pods of this node, and of no other. Imported only in a cluster."""

import asyncio
import logging
import os
import random
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager

from lightkube import ALL_NS, ApiError, KubeConfig
from lightkube.core.generic_client import BasicRequest

from ..errors import TailsnapError
from .api_client import ApiClient
from .pod import Pod, Pods
from .pod_object import PodObject

logger = logging.getLogger(__name__)

# The server sends a bookmark about once a minute, so this much silence is a dead connection.
_SILENCE_SECONDS = 300
_FIRST_RETRY_SECONDS = 1.0
_LAST_RETRY_SECONDS = 30.0
_STABLE_SECONDS = 60


async def list_pods(node: str) -> Pods:
    try:
        async with _connection() as client:
            return Pods((await _list(client, node))[0].values())
    except Exception as error:
        raise _failure(error) from None


async def watch_pods(
    node: str, on_change: Callable[[Pods], None], on_connected: Callable[[bool], None]
) -> None:
    """Runs until cancelled. While the API server is away, the last pods stay as they were."""
    clock = asyncio.get_running_loop().time
    delay, reported = _FIRST_RETRY_SECONDS, ""
    while True:
        began = clock()
        try:
            async with _connection() as client:
                pods, version = await _list(client, node)
                on_change(Pods(pods.values()))
                on_connected(True)
                if delay == _FIRST_RETRY_SECONDS or reported:
                    logger.info("watching the pods of %s", node, extra={"pods": len(pods)})
                reported = ""
                await _follow(client, node, version, pods, on_change)
        except Exception as error:  # whatever the network or the server does, tracing goes on
            expired = isinstance(error, ApiError) and error.status.code == 410
            if not expired:
                on_connected(False)
                if (failure := _failure(error)).cause != reported:
                    logger.warning(
                        "%s; tracing goes on", failure.cause, extra={"next_step": failure.next_step}
                    )
                    reported = failure.cause
        if clock() - began > _STABLE_SECONDS:
            delay = _FIRST_RETRY_SECONDS
        await asyncio.sleep(delay * random.uniform(0.5, 1))  # so that nodes do not come back as one
        delay = min(2 * delay, _LAST_RETRY_SECONDS)


@asynccontextmanager
async def _connection() -> AsyncIterator[ApiClient]:
    client = ApiClient(_credentials())
    try:
        yield client
    finally:
        await client.close()  # type: ignore[no-untyped-call]


def _credentials() -> KubeConfig:
    # As for kubectl, a file that is named wins over the pod's service account.
    if path := os.environ.get("KUBECONFIG"):
        return KubeConfig.from_file(path)
    return KubeConfig.from_service_account()


def _request(client: ApiClient, node: str, watch: bool, **params: str) -> BasicRequest:
    params["fieldSelector"] = f"spec.nodeName={node}"
    return client.prepare_request("list", PodObject, namespace=ALL_NS, watch=watch, params=params)


async def _list(client: ApiClient, node: str) -> tuple[dict[str, Pod], str]:
    # Version 0 is answered from the server's cache; without it, etcd reads every pod there is.
    listing = client.list(_request(client, node, False, resourceVersion="0"))
    pods = {pod.uid: pod async for item in listing if (pod := item.pod())}
    return pods, listing.resourceVersion


async def _follow(
    client: ApiClient,
    node: str,
    version: str,
    pods: dict[str, Pod],
    on_change: Callable[[Pods], None],
) -> None:
    request = _request(client, node, True, resourceVersion=version, allowWatchBookmarks="true")
    async with aclosing(client.events(request)) as events:
        while True:
            async with asyncio.timeout(_SILENCE_SECONDS):
                kind, item = await anext(events)
            if kind == "BOOKMARK":
                continue
            uid = item.metadata.uid
            pod = None if kind == "DELETED" else item.pod()
            if pod == pods.get(uid):
                continue
            if pod:
                pods[uid] = pod
            else:
                del pods[uid]
            on_change(Pods(pods.values()))


def _failure(error: Exception) -> TailsnapError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403):
        return TailsnapError(
            f"the API server refuses to show pods ({status})",
            "Let the agent's service account list and watch pods in every namespace.",
        )
    return TailsnapError(
        f"cannot read this node's pods: {str(error) or type(error).__name__}",
        "Check the way to the API server. Until then, new pods are not recognised.",
    )
