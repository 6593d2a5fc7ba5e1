"""Files are stored as they are. Those that hold a secret are noted in the journal, and are never uploaded."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path

from runner.store.folder import RunFolder


async def withhold_secrets(folder: RunFolder, files: Mapping[str, Sequence[Path]]) -> None:
    """Journal which files hold a secret. `files` maps a name in MLflow to the contents that it would show."""

    def search() -> dict[str, str | None]:
        secret_in = folder.project.redact.secret_in
        return {name: next(filter(None, map(secret_in, paths)), None) for name, paths in files.items()}

    found, known = await asyncio.to_thread(search) if files else {}, folder.state.record.withheld
    if news := {name: secret for name, secret in found.items() if known.get(name) != secret}:
        folder.append("withheld", files=news)
