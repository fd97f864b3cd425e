"""A model hub on the loopback interface, which serves directories as revisions and records every request."""

import json
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

REPOSITORY = "example/encoder"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.revisions, self.requests = f"http://127.0.0.1:{self.server_port}", {}, []
        self.is_stalled, self.closed = False, Event()
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def push(self, directory):
        """Makes `directory` the main branch, and returns its commit hash."""
        revision = f"{len(self.revisions) + 1:040x}"
        self.revisions[revision] = self.revisions["main"] = revision, directory
        return revision

    def server_close(self):
        self.closed.set()
        self.shutdown()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        if self.server.is_stalled:
            self.server.closed.wait()
            return
        path = self.path.partition("?")[0]
        if path.startswith(f"/api/models/{REPOSITORY}"):
            revision, directory = self.server.revisions[path.partition("/revision/")[2] or "main"]
            siblings = [{"rfilename": file.name} for file in directory.iterdir()]
            body = json.dumps({"id": REPOSITORY, "sha": revision, "siblings": siblings}).encode()
        elif path.startswith(f"/{REPOSITORY}/resolve/"):
            revision, directory = self.server.revisions[path.split("/")[-2]]
            body = (directory / path.split("/")[-1]).read_bytes()
        else:
            self.send_error(404)
            return
        self.send_response(200)
        headers = {"X-Repo-Commit": revision, "ETag": f'"{sha256(body).hexdigest()}"', "Content-Length": len(body)}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
