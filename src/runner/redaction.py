"""Keeps the values of secrets out of everything that is stored or shown."""

import json
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

MASK = "[redacted]"
SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)(_?\d+)?$", re.IGNORECASE)
# Shorter values are placeholders such as `none`, and masking them would damage ordinary text.
SHORTEST_SECRET = 8


class Redactor:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.values: list[str] = []
        for name, value in environ.items():
            if SECRET_NAME.search(name) and not value.startswith("/"):
                self.add(value)

    def add(self, secret: str) -> None:
        secret = secret.strip()
        if len(secret) >= SHORTEST_SECRET and secret not in self.values:
            in_json = json.dumps(secret, ensure_ascii=False)[1:-1]
            self.values = sorted({*self.values, secret, in_json}, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for value in self.values:
            text = text.replace(value, MASK)
        return text

    def in_bytes(self, data: bytes) -> bytes:
        for value in self.values:
            data = data.replace(value.encode(), MASK.encode())
        return data


def without_password(url: str) -> str:
    password = urlsplit(url).password
    return url.replace(f":{password}@", "@", 1) if password else url
