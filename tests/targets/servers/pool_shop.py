"""One thread reads every request, and a pool's threads answer."""

import ctypes
import os
import selectors
import socket
import sys
import time
import urllib.request
import zlib
from concurrent.futures import ThreadPoolExecutor


def burn():
    end = time.monotonic() + 0.1
    while time.monotonic() < end:
        zlib.crc32(bytes(40000))


def wait_in_io_uring():
    setup, enter, get_events = 425, 426, 1
    syscall = ctypes.CDLL(None).syscall
    ring = syscall(setup, 1, ctypes.create_string_buffer(120))
    for _ in range(10):
        syscall(enter, ring, 0, 0, get_events, None, 0)


def answer(connection, request):
    if request.startswith(b"GET hello"):
        connection.sendall(b"$2\r\nok\r\n")
        return
    if request.startswith(b"CONNECT "):
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return
    if b" /ring/" in request:
        wait_in_io_uring()
    elif b" /burn/" in request:
        burn()
    elif b" /downstream/" in request:
        with urllib.request.urlopen(f"http://127.0.0.1:{os.environ['DOWNSTREAM']}/") as reply:
            reply.read()
    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")


listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
with selectors.DefaultSelector() as selector, ThreadPoolExecutor(6) as pool:
    selector.register(listener, selectors.EVENT_READ)
    while True:
        for key, _ in selector.select():
            if key.fileobj is listener:
                selector.register(listener.accept()[0], selectors.EVENT_READ)
            elif received := key.fileobj.recv(4096):
                pool.submit(answer, key.fileobj, received)
            else:
                selector.unregister(key.fileobj).fileobj.close()
