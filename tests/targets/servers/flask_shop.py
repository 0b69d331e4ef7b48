"""Every server here has the same routes: /fast/N, /burn/N and /downstream/N."""

import os
import time
import urllib.request
import zlib

from flask import Flask

app = Flask(__name__)


@app.get("/fast/<int:_n>")
def fast(_n):
    return "ok"


@app.get("/burn/<int:_n>")
def burn(_n):
    end = time.monotonic() + 0.1
    while time.monotonic() < end:
        zlib.crc32(bytes(4000))
    return "ok"


@app.get("/downstream/<int:_n>")
def downstream(_n):
    with urllib.request.urlopen(f"http://127.0.0.1:{os.environ['DOWNSTREAM']}/") as reply:
        return reply.read()
