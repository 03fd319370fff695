"""A stand-in for Docker's engine, on a socket in the world's folder. It runs nothing."""

import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from support.rigs import program


class Engine(socketserver.ThreadingUnixStreamServer):
    """`created` has each request for a container. Containers end only while `may_end` is set."""

    daemon_threads = True

    def __init__(self, path):
        super().__init__(str(path), Handler)
        self.created = []
        self.lock = threading.Lock()
        self.may_end = threading.Event()
        self.may_end.set()

    def device_ids(self):
        """For each container, the cards that the client asked for."""
        requests = [container["HostConfig"].get("DeviceRequests") or [] for container in self.created]
        assert all(request["Count"] == 0 for asked in requests for request in asked)
        return [[uuid for request in asked for uuid in request["DeviceIDs"]] for asked in requests]

    def describe(self, number):
        labels = self.created[number].get("Labels")
        return {
            "Id": f"{number:x}c" * 32,
            "Names": ["/c"],
            "State": "running",
            "Labels": labels,
            "NetworkSettings": {},
        }

    def handle_error(self, request, client_address):
        """A client that hangs up is no news."""


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._begin(200, **{"Api-Version": "1.44", "Ostype": "linux"})

    def do_GET(self):
        path = self.path.partition("?")[0]
        containers = list(map(self.server.describe, range(len(self.server.created))))
        if path.endswith("/containers/json"):
            self._answer([] if self.server.may_end.is_set() else containers)
        elif "/containers/" in path:
            found = next(one for one in containers if one["Id"][:12] in path)
            asked = self.server.created[containers.index(found)]["HostConfig"]
            self._answer(
                {**found, "Name": "/c", "State": {"Status": "running"}, "Config": {}, "HostConfig": asked}
            )
        else:
            self._answer([] if path.endswith(("/networks", "/images/json")) else {"ApiVersion": "1.44"})

    def _answer(self, value):
        self._begin(200, **{"Api-Version": "1.44", "Ostype": "linux"})
        self.wfile.write(json.dumps(value).encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        action = self.path.partition("?")[0].rpartition("/")[2]
        if action == "create":
            with self.server.lock:
                number = len(self.server.created)
                self.server.created.append(json.loads(body))
            self._begin(201)
            self.wfile.write(json.dumps(self.server.describe(number)).encode())
        elif action == "attach":
            self._begin(101, Upgrade="tcp")
        elif action == "wait":
            self._begin(200)
            self.server.may_end.wait()
            self.wfile.write(b'{"StatusCode": 0}')
        else:
            self._begin(204)

    def _begin(self, status, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def engine(world):
    """Puts the real client on the world's PATH, pointed at the stand-in."""
    world.link(program("docker"))
    world.env["DOCKER_HOST"] = f"unix://{world.root}/engine.sock"
    with Engine(world.root / "engine.sock") as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.may_end.set()
        server.shutdown()
