"""A temporary PostgreSQL server on the loopback interface, with password authentication."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HOST = "127.0.0.1"
USER = "shop"
SYSTEM_USER = "postgres" if os.geteuid() == 0 else None
"""The server refuses to run as root."""


def find_binary_directory():
    """Returns the directory of the server's programs, or None if it is not installed."""
    initdb = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return initdb and Path(initdb).resolve().parent


@dataclass(frozen=True)
class PostgresqlServer:
    directory: Path
    port: int
    password: str

    @property
    def url(self):
        return f"jdbc:postgresql://{HOST}:{self.port}/postgres"

    def execute_sql(self, statements):
        url = f"postgresql://{USER}@{HOST}:{self.port}/postgres"
        subprocess.run(
            [find_binary_directory() / "psql", "-qX", "-v", "ON_ERROR_STOP=1", url],
            input=statements,
            text=True,
            env={"PGPASSWORD": self.password, "PGCLIENTENCODING": "UTF8"},
            check=True,
        )

    def read_log(self):
        """Returns the server's log, which has every statement."""
        return (self.directory / "server.log").read_text()

    def run_program(self, name, *arguments):
        subprocess.run(
            [find_binary_directory() / name, "-D", "data", *arguments],
            cwd=self.directory,
            user=SYSTEM_USER,
            stdout=subprocess.DEVNULL,
            check=True,
        )

    def start_server(self):
        options = f"-h {HOST} -p {self.port} -k '' -F -c log_statement=all"
        self.run_program("pg_ctl", "-l", "server.log", "-o", options, "-w", "start")

    def stop_server(self):
        self.run_program("pg_ctl", "-m", "fast", "-w", "stop")


@contextmanager
def run_postgresql():
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    # Not pytest's temporary directory, which only its owner can enter.
    with tempfile.TemporaryDirectory() as directory:
        server = PostgresqlServer(Path(directory), port, secrets.token_hex(12))
        (server.directory / "password").write_text(server.password)
        if SYSTEM_USER:
            for path in directory, server.directory / "password":
                shutil.chown(path, SYSTEM_USER)
        options = ("--auth=scram-sha-256", "--pwfile=password", "--no-sync", "--no-locale")
        server.run_program("initdb", "-U", USER, "-E", "UTF8", *options)
        server.start_server()
        try:
            yield server
        finally:
            server.stop_server()
