"""Stands in front of a real S3 server on loopback, and fails on demand."""

import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REFUSALS = {"throttled": (503, "SlowDown"), "expired": (403, "ExpiredToken")}


class Handler(BaseHTTPRequestHandler):
    """`server.fault(method, path)` gives `throttled`, `expired`, `cut` for half an answer, or nothing."""

    protocol_version = "HTTP/1.1"  # clients wait for its `100 Continue`

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self.command, self.path)
        if fault in REFUSALS:
            status, code = REFUSALS[fault]
            content = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
            headers = [("Content-Length", str(len(content)))]
        else:
            with closing(HTTPConnection("127.0.0.1", self.server.behind)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                answer = connection.getresponse()
                status, headers, content = answer.status, answer.getheaders(), answer.read()
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content[: len(content) // 2 if fault == "cut" else None])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


@contextmanager
def failing_proxy(port):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.behind, server.fault = port, lambda method, path: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
