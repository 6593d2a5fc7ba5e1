import os
import socket
import subprocess
from pathlib import Path

import pytest
import requests
from real.proxy import RecordingProxy
from real.transcript import transcript
from support import wait_for


@pytest.fixture(scope="session")
def model_folder(pytestconfig):
    folder = pytestconfig.rootpath / (os.environ.get("REAL_MODEL_DIR") or ".real-model")
    (folder / "transcripts").mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def llama_url(model_folder):
    if url := os.environ.get("REAL_MODEL_URL"):
        yield url.rstrip("/").removesuffix("/v1")
        return
    if not (model_folder / "granite.gguf").exists():
        pytest.fail(f"There is no model in {model_folder}. Run `make test-real`, which sets it up.", pytrace=False)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", model_folder / "server.log"
    with log.open("w") as output:
        command = [Path(__file__).with_name("serve.sh"), model_folder, str(port)]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def is_ready():
        assert process.poll() is None, f"llama-server has stopped:\n{log.read_text()}"
        try:
            return requests.get(f"{url}/health", timeout=60).ok
        except requests.ConnectionError:
            return False

    try:
        wait_for(is_ready, seconds=300)
        yield url
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def llama(llama_url, model_folder, request, capsys):
    """The server behind a recording proxy. The test leaves a transcript, whether it passes or fails."""
    proxy = RecordingProxy(llama_url)
    yield proxy
    proxy.close()
    path = model_folder / "transcripts" / f"{request.node.name}.txt"
    path.write_text(transcript(proxy.exchanges), encoding="utf-8")
    if proxy.exchanges:
        first = proxy.exchanges[0]
        size = "was refused" if first.error else f"had {first.input_tokens} input tokens"
        with capsys.disabled():
            print(f"\n  The first of {len(proxy.exchanges)} requests {size}. See {path}")
