"""Runs scenarios by name, each as one call of the bridge's `handle`, and logs its own stacks.

usage: python_stacks.py BRIDGE LOG, and then a scenario a line on standard input.
"""

import asyncio
import ctypes
import gc
import json
import os
import sys
import threading
import time

MS = 1_000_000 * int(os.environ.get("TAILSNAP_TEST_SLOWDOWN", "1"))
bridge = ctypes.CDLL(sys.argv[1])
Callback = ctypes.CFUNCTYPE(None)
log = []


def burn(milliseconds=8, sleep=False):
    """Between the two times that it logs, this is the innermost Python frame."""
    frame, stack = sys._getframe(), []
    while frame:
        code = frame.f_code
        stack.append((code.co_qualname, code.co_filename, code.co_firstlineno))
        frame = frame.f_back
    start = time.monotonic_ns()
    if sleep:
        time.sleep(milliseconds * MS / 1e9)
    else:
        until = time.thread_time_ns() + milliseconds * MS
        while time.thread_time_ns() < until:
            for _ in range(2000):
                pass
    log.append((threading.get_native_id(), start, time.monotonic_ns(), stack[::-1]))


class Cart:
    def __init__(self):
        burn(2)

    def total(self):
        def discount():
            burn()

        discount()

    @property
    def größe(self):
        burn()

    def 合计(self):
        burn(sleep=True)


def descend(depth):
    return descend(depth - 1) if depth else burn()


def produce():
    for _ in range(3):
        yield burn(3)


def delegate():
    yield from produce()


async def fetch():
    await asyncio.sleep(0)
    burn()


async def gather():
    await asyncio.gather(fetch(), fetch())
    await fetch()


def through_c():
    bridge.relay(Callback(inner))


def inner():
    burn()


def mixed():
    for _ in range(20):  # often enough for the interpreter to specialise the call
        cart = Cart()
    cart.total()
    _ = cart.größe
    cart.合计()
    descend(60)
    list(delegate())
    sorted(range(2), key=lambda _: burn() or 0)
    asyncio.run(gather())
    through_c()
    bridge.bulky(Callback(lambda: burn()))


def churn():
    """Each function is freed before the next is made, which so gets its memory."""
    for _ in range(40):
        name = f"made_{next(serial):07}"
        scope = {"burn": burn}
        exec(compile(f"def {name}(): burn(1)", f"{name}.py", "exec"), scope)
        scope.pop(name)()


def collect():
    gc.collect()


def hog(done):
    while not done:
        for _ in range(100_000):
            pass


def contend():
    done = []
    thread = threading.Thread(target=hog, args=(done,))
    thread.start()
    log.append((thread.native_id, 0, 0, []))
    for _ in range(10):
        time.sleep(0.001)
    done.append(True)
    thread.join()


def abyss():
    descend(600)


def call(name):
    bridge.handle(Callback(globals()[name]))


def serve():
    for line in sys.stdin:
        name, *how = line.split()
        if name == "fork":  # the child carries on
            if child := os.fork():
                os.waitpid(child, 0)
                return
        elif how == ["thread"]:
            thread = threading.Thread(target=call, args=(name,))
            thread.start()
            thread.join()
        else:
            call(name)
        with open(sys.argv[2], "a") as file:
            file.writelines(json.dumps(each) + "\n" for each in log)
        log.clear()
        print(os.getpid(), flush=True)


serial = iter(range(10**7))
gc.disable()
heap = [[] for _ in range(400_000)]
print(os.getpid(), flush=True)
serve()
