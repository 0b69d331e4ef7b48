"""The part of a Kubernetes API server that lists and watches pods, on loopback."""

import json
import queue
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


def pod_object(name, uid, container_id=None, phase="Running", **metadata):
    status = {
        "name": "main",
        **({"containerID": f"containerd://{container_id}"} if container_id else {}),
    }
    return {
        "metadata": {"name": name, "namespace": "shop", "uid": uid, **metadata},
        "spec": {"containers": [{"name": "main"}]},
        "status": {"phase": phase, "containerStatuses": [status]},
    }


class ApiServer(ThreadingHTTPServer):
    def __init__(self, directory, tls=None, trusted=None):
        """`tls` is its identity, and `trusted` the authority that its kubeconfig names."""
        super().__init__(("127.0.0.1", 0), _Handler)
        cluster = {"server": f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"}
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.certificate, tls.key)
            self.socket = context.wrap_socket(self.socket, server_side=True)
            cluster["certificate-authority"] = str(trusted.certificate)
        self.pods = {}
        self.status = 200
        self.requests = []
        self.events = queue.Queue()
        kubeconfig = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": "hunter2"}}],
        }
        (directory / "kubeconfig").write_text(json.dumps(kubeconfig))
        self.environment = {
            "KUBECONFIG": str(directory / "kubeconfig"),
            "NODE_NAME": "node-1",
            "no_proxy": "127.0.0.1",
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.fail(503)
        self.shutdown()
        self.server_close()

    def put(self, pod):
        self.pods[pod["metadata"]["uid"]] = pod
        self.events.put({"type": "MODIFIED", "object": pod})

    def delete(self, uid):
        self.events.put({"type": "DELETED", "object": self.pods.pop(uid)})

    def fail(self, status):
        """Ends the watch, and answers with `status` until that is set to 200 again."""
        self.status = status
        self.events.put(None)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        server.requests.append((url.path, query))
        status = server.status
        self.send_response(status)
        self.end_headers()
        if status != 200:
            self._send({"kind": "Status", "code": status, "message": "no"})
        elif "watch" not in query:
            server.events = queue.Queue()
            self._send({"metadata": {"resourceVersion": "7"}, "items": [*server.pods.values()]})
        else:
            for event in iter(server.events.get, None):
                self._send(event)

    def _send(self, body):
        """Like Go, it leaves most characters unescaped. Bytes are sent as they are."""
        if not isinstance(body, bytes):
            body = json.dumps(body, ensure_ascii=False).encode() + b"\n"
        self.wfile.write(body)

    def log_message(self, *_):
        pass
