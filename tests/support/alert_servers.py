"""Loopback servers that receive alerts."""

import email
import email.policy
import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler, ThreadingTCPServer

SECRET = "s3cr3t-t0ken"


class WebhookHandler(BaseHTTPRequestHandler):
    """Answers with `server.status`. A path that starts with /slow gets an endless response."""

    def do_POST(self):
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.startswith("/slow"):
            # One byte at a time defeats a socket's read timeout.
            with suppress(OSError):
                while True:
                    self.wfile.write(b"H")
                    time.sleep(0.2)
            return
        if self.server.status == 200:
            self.server.messages.append(payload)
            self.server.requests.append((self.path, self.headers["Authorization"]))
        self.send_response(self.server.status)
        self.send_header("Location", "/moved")
        self.end_headers()

    def log_message(self, *arguments):
        pass


class SmtpHandler(StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 localhost\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 continue\r\n")
                content = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.messages.append(
                    email.message_from_bytes(content, policy=email.policy.default)
                )
            self.wfile.write(b"250 OK\r\n")


@contextmanager
def serve_in_thread(server):
    server.messages, server.daemon_threads = [], True
    server.address = f"127.0.0.1:{server.server_address[1]}"
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def start_webhook_server():
    """Yields a server with `url`, `messages` (the JSON payloads) and `requests`."""
    with serve_in_thread(ThreadingHTTPServer(("127.0.0.1", 0), WebhookHandler)) as server:
        server.status, server.requests = 200, []
        server.url = f"http://{server.address}/{SECRET}"
        yield server


def start_smtp_server():
    return serve_in_thread(ThreadingTCPServer(("127.0.0.1", 0), SmtpHandler))


def list_titles(server):
    return [message["title"].removeprefix("basketry: ") for message in server.messages]
