"""An asyncio server. A line names a way to take 150 ms, and is answered with "START END"."""

import asyncio
import socket
import time


def read_with_timeout():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.settimeout(0.15)
        try:
            ours.recv(1)
        except TimeoutError:
            return


async def serve(reader, writer):
    async for line in reader:
        start = time.time_ns()
        if line == b"block\n":
            read_with_timeout()
        else:
            await asyncio.sleep(0.15)
        writer.write(b"%d %d\n" % (start, time.time_ns()))


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
