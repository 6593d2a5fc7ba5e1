"""A Ray cluster on loopback whose nodes, like other machines, cannot see the tests' projects."""

import os
import secrets
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from support import is_alive, wait_for

ADDRESS = "127.0.0.1:6379"


class Machine:
    def __init__(self, cluster, *flags, env=None):
        self.name = f"machine{len(cluster.machines)}"
        self.temp = cluster.folder / self.name
        self.temp.mkdir()
        log = cluster.folder / f"{self.name}.log"
        own = ["unshare", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        script = 'mount -t tmpfs none "$0" && hostname "$1" && shift && "$@"; exit'
        ray = [Path(sys.executable).with_name("ray"), "start", "--block", "--node-ip-address=127.0.0.1", "--num-cpus=1"]
        with log.open("w") as output:
            self.process = psutil.Popen(
                [*own, "sh", "-c", script, cluster.hidden, self.name, *ray, "--object-store-memory=100000000", *flags],
                cwd=self.temp,
                env={**os.environ, **cluster.variables, "TMPDIR": str(self.temp), **(env or {})},
                stdout=output,
                stderr=output,
            )
        cluster.machines.append(self)
        wait_for(lambda: "Ray runtime started" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()

    def running(self, words):
        found = []
        for child in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [child] if is_alive(child) and words in " ".join(child.cmdline()) else []
        return found

    def kill(self):
        """As a power cut does: its first process takes all the others with it."""
        self.process.kill()
        self.process.wait()


class Cluster:
    def __init__(self, folder, hidden):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "start Ray's tests with `make test-ray`"
        self.folder, self.hidden, self.machines = Path(folder), hidden, []
        self.variables = {
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
            # Ray would give its workers the lowest priority, and on a busy machine no time.
            "RAY_worker_niceness": "0",
        }
        # A node's own settings must not decide where a run's calls go.
        self.head = Machine(
            self, "--head", "--include-dashboard=false", env={"DEEPSEEK_BASE_URL": "http://127.0.0.1:9"}
        )

    def join(self, **env):
        return Machine(self, f"--address={ADDRESS}", env=env)

    def control_store(self):
        """All that the head keeps of jobs, actors and tasks, and in its key-value store."""
        script = """if True:
            import ray, sys
            ray.init(sys.argv[1])
            state = ray._private.state.state._connect_and_get_accessor()
            kv = ray._private.worker.global_worker.gcs_client
            print(state.get_job_table(), state.get_actor_table(None, None), state.get_task_events())
            for space in (None, b"fun", b"job", b"session", b"cluster"):
                print([kv.internal_kv_get(key, space) for key in kv.internal_kv_keys(b"", space)])
        """
        command = [sys.executable, "-c", script, ADDRESS]
        done = subprocess.run(command, env=os.environ | self.variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout
