"""Real, disposable servers on loopback, for the tests and the benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import redis


def programs():
    """The programs to test on: those in ZPAGE_TEST_SERVERS (separated like PATH), else those on PATH."""
    named = os.environ.get("ZPAGE_TEST_SERVERS", "").split(os.pathsep)
    found = [name for name in named if name] or list(filter(None, map(shutil.which, ["redis-server", "valkey-server"])))
    if not found:
        raise RuntimeError("No redis-server or valkey-server on PATH. Run ./scripts/test, which installs them.")
    return found


def free_port():
    """It is left in TIME_WAIT, so for a minute the system gives it to nobody else, though a server may bind it."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return probe.getsockname()[1]


def wait_until(condition, seconds=30):
    """Polls until ``condition`` gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := condition():
                return result
        except redis.ConnectionError:
            pass
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {seconds} s: {condition}")
        time.sleep(0.01)


class Server:
    """One server process. Settings are keywords: ``Server(maxmemory_policy="allkeys-lru")``."""

    def __init__(self, program=None, *arguments, **settings):
        self.program = program or programs()[0]
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.folder = Path(tempfile.mkdtemp(prefix="zpage-"))
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=settings.get("requirepass"), retry=None, protocol=2, socket_timeout=None
        )
        settings = {"port": self.port, "bind": "127.0.0.1", "save": "", "logfile": "log", **settings}
        self._command = [self.program, *arguments]
        for name, value in settings.items():
            self._command += ["--" + name.replace("_", "-"), *(str(value).split() or [""])]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, cwd=self.folder)
        wait_until(self.client.ping)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.client.close()
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


class Cluster:
    """Three primaries, each with ``replicas`` replicas."""

    def __init__(self, program=None, replicas=1, **settings):
        settings = {
            "cluster_enabled": "yes",
            "cluster_node_timeout": 1500,
            "cluster_replica_validity_factor": 0,
            "repl_diskless_sync_delay": 0,
            **settings,
        }
        bus_ports = [free_port() for _ in range(3 * (1 + replicas))]
        self.servers = [Server(program, cluster_port=port, **settings) for port in bus_ports]
        self.url = self.servers[0].url
        first, primaries = self.servers[0], self.servers[:3]
        for number, (server, bus_port) in enumerate(zip(self.servers, bus_ports, strict=True)):
            server.id = server.client.execute_command("CLUSTER", "MYID").decode()
            server.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            if server in primaries:
                slots = number * 16384 // 3, (number + 1) * 16384 // 3 - 1
                server.client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            if server is not first:
                first.client.execute_command("CLUSTER", "MEET", "127.0.0.1", server.port, bus_port)
        wait_until(lambda: all(self._knows_everyone(server) for server in self.servers))
        for number, replica in enumerate(self.servers[3:]):
            replica.client.execute_command("CLUSTER", "REPLICATE", primaries[number % 3].id)
        wait_until(self.is_settled)
        self.client = redis.RedisCluster("127.0.0.1", first.port, protocol=2)

    def _knows_everyone(self, server):
        known = server.client.execute_command("CLUSTER", "NODES").decode()
        return all(other.id in known for other in self.servers)

    def primaries(self):
        alive = [server for server in self.servers if server.process.poll() is None]
        return [server for server in alive if server.client.info("replication")["role"] == "master"]

    def is_settled(self):
        return all(
            b"cluster_state:ok" in server.client.execute_command("CLUSTER", "INFO")
            and server.client.info("replication").get("master_link_status", "up") == "up"
            for server in self.servers
        )

    def close(self):
        self.client.close()
        for server in self.servers:
            server.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
