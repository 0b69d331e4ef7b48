import asyncio
import os
import time
import urllib.request
import zlib

from fastapi import FastAPI

app = FastAPI()


@app.get("/fast/{n}")
async def fast(n: int):
    return n


@app.get("/burn/{n}")
async def burn(n: int):
    end = time.monotonic() + 0.1
    while time.monotonic() < end:
        zlib.crc32(bytes(4000))
    return n


@app.get("/downstream/10{n}")  # one of the two clients, for whom a pool's thread asks
def downstream_in_pool(n: int):
    with urllib.request.urlopen(f"http://127.0.0.1:{os.environ['DOWNSTREAM']}/") as reply:
        reply.read()
    return n


@app.get("/downstream/{n}")
async def downstream(n: int):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(os.environ["DOWNSTREAM"]))
    writer.write(b"GET / HTTP/1.0\r\n\r\n")
    await reader.read()
    writer.close()
    return n
