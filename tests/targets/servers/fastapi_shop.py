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


def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def pooled_work():
    spin(0.1)


def own_work():
    spin(0.1)


def others_work():
    spin(0.1)


@app.get("/pooled/{n}")
def pooled(n: int):
    pooled_work()
    return n


@app.get("/between/{n}")
async def between_waits(n: int):
    await asyncio.sleep(0.01)
    own_work()
    await asyncio.sleep(0.01)
    return n


bell = asyncio.Event()


@app.get("/bully/{n}")  # runs just before the victim, with no system call between them
async def bully(n: int):
    await bell.wait()
    others_work()
    await asyncio.sleep(0.05)
    return n


@app.get("/victim/{n}")
async def victim(n: int):
    asyncio.get_running_loop().call_later(0.02, lambda: (bell.set(), bell.clear()))
    await bell.wait()
    return n
