"""lightkube's client, made to verify and to read as kubectl does.

Its higher-level client can ask for neither a cached list nor bookmarks.
"""

import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from lightkube import KubeConfig
from lightkube.config.client_adapter import ConnectionParams
from lightkube.config.kubeconfig import SingleConfig
from lightkube.core.generic_client import BasicRequest, GenericAsyncClient, WatchDriver


class _Connection(ConnectionParams):
    def httpx_params(self, config: SingleConfig) -> dict[str, Any]:
        params = super().httpx_params(config)
        # Python 3.13 is strict by default, and so refuses a CA without keyUsage, as MicroK8s and
        # older EKS clusters have. Go takes those, and an intermediate CA without its root.
        params["verify"].verify_flags &= ~ssl.VERIFY_X509_STRICT
        params["verify"].verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return params


class ApiClient(GenericAsyncClient):
    def __init__(self, credentials: KubeConfig) -> None:
        super().__init__(_Connection(), credentials)

    async def events(self, request: BasicRequest) -> AsyncGenerator[tuple[str, Any], None]:
        """Like `watch`, which also ends a line at U+0085, though JSON may hold that unescaped."""
        driver: Any = WatchDriver(request, self._client.build_request)
        while True:  # the server ends each watch after some time
            asked = driver.get_request(self._watch_timeout)
            async with aclosing(await self._client.send(asked, stream=True)) as response:
                response.raise_for_status()
                async for line in _lines(response.aiter_bytes()):
                    yield driver.process_one_line(line)


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """An unfinished last line is left out: the next watch begins with that event."""
    rest = b""
    async for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line
