"""A web shop with planted causes of slow requests: `flask_app` for WSGI, and `asgi_app`."""

import gc
import re
import threading
import time
import urllib.request

import fastapi
import flask

flask_app, asgi_app = flask.Flask(__name__), fastapi.FastAPI()
heap = [[] for _ in range(1_500_000)]


def validate_coupon():
    return re.fullmatch(r"(a+)+b", "a" * 22)


class Cart:
    def total(self):
        total = 0
        for price in range(4_000_000):
            total += price % 7
        return total


def tidy_up():
    gc.collect()
    gc.collect()


def ask_warehouse():
    urllib.request.urlopen(f"http://127.0.0.1:{int(flask.request.args['port'])}/").close()


def rebuild_index(done):
    while not done:
        for _ in range(100_000):
            pass


def read_reviews():
    """Each short sleep gives the GIL away, and getting it back takes 5 ms."""
    done = []
    threading.Thread(target=rebuild_index, args=(done,)).start()
    for _ in range(60):
        time.sleep(0.0001)
    done.append(True)


CAUSES = {
    "fast": lambda: None,
    "regex": validate_coupon,
    "loop": Cart().total,
    "collection": tidy_up,
    "downstream": ask_warehouse,
    "gil": read_reviews,
}


@flask_app.get("/<name>")
def view(name):
    CAUSES[name]()
    return "ok"


def load_prices():
    time.sleep(0.3)


@asgi_app.get("/{name}")
async def endpoint(name):
    if name == "blocking":
        load_prices()
    return "ok"
