import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def binary():
    return os.environ["TPUBRIDGE"]


@pytest.fixture(scope="session")
def examples():
    return ROOT / "examples"


@pytest.fixture(scope="session")
def serve(binary, tmp_path_factory):
    """Starts a server on a free port, with a cache of its own, and yields its address."""

    @contextmanager
    def start(*flags):
        folder = tmp_path_factory.mktemp("server")
        command = [binary, "serve", "--listen", "127.0.0.1:0", "--cache", folder / "cache", *flags]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            try:
                addresses = (re.search(r"127\.0\.0\.1:[1-9]\d*", line) for line in process.stdout)
                address = next(filter(None, addresses))[0]
                # Its log must not fill the pipe.
                with subprocess.Popen(["cat"], stdin=process.stdout, stdout=subprocess.DEVNULL):
                    try:
                        yield address
                    finally:
                        process.kill()
            finally:
                process.kill()

    return start


@pytest.fixture(scope="session")
def server(serve):
    with serve() as address:
        yield address
