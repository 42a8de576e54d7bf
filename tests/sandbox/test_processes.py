"""The sandbox's daemons."""

import socket
import sys

import pytest

from podsteward.sandbox.processes import Daemons

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")

# The kernel frees a process's memory before its sockets, so this one is slow to let go of its port.
SERVER = """
import socket, time
memory, server = b"x" * 300_000_000, socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
time.sleep(600)
"""


def test_a_killed_daemons_port_is_free_though_a_child_held_it(tmp_path):
    for folder in ("pid", "log"):
        (tmp_path / folder).mkdir()
    daemons = Daemons(tmp_path)
    daemons.spawn("server", ["sh", "-c", '"$@" & wait', "sh", sys.executable, "-c", SERVER])
    try:
        port = int(daemons.wait_for("its port", daemons.log("server").read_text))
    finally:
        daemons.kill("server")
    with socket.socket() as successor:
        assert successor.connect_ex(("127.0.0.1", port)) != 0
