"""Keeps the values of secrets out of records, logs and messages. Files are never changed."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

MASK = "[redacted]"
# In stored data: for each mask in it, in order, the name of the secret that it hides.
MASKED = "redacted"
SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)(_?\d+)?$", re.IGNORECASE)
# Shorter values are placeholders such as `none`.
MIN_SECRET_CHARS = 8
# Such as `postgres`, `created_at` or `12345678`, which text holds by chance.
ORDINARY = re.compile(rf"(?=.{{,12}}$)([A-Za-z][a-z]*([_-][a-z]+)?|\d+)|.{{,{MIN_SECRET_CHARS - 1}}}")
_NO_SECRET = re.compile(rf"\$\{{|\{{\{{|^/|^\?*$|{re.escape(MASK)}")
CHUNK_BYTES = 1 << 18

_ASSIGNMENT = r"""[\\"']{0,3} {0,2}[=:] {0,2}[\\"']{0,3}"""
_URL_USER = r"://[^\s:/@]{0,200}:"
# In config, these keys hold a secret whatever it looks like. Other keys do when it looks random.
_CREDENTIAL = re.compile(r"(?i)(api[_-]?key|(access|secret)[_-]?key|secret|passw(or)?d|authorization)$")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?!.*\.[a-z]{2,5}$)[\w.+=-]{16,}", re.ASCII)
_WELL_KNOWN = re.compile(r"(?=.*\d)(sk|ghp|gho|github_pat|glpat|hf|xox[bp])[_-][\w-]{12,}", re.ASCII)


@dataclass(frozen=True)
class Secret:
    name: str
    value: str
    # A key that the runner itself sends, such as a model's.
    is_key: bool

    @property
    def is_ordinary(self) -> bool:
        return bool(ORDINARY.fullmatch(self.value))

    @property
    def label(self) -> str:
        """The word after which an ordinary value counts as a secret, as in `password: postgres`."""
        word = re.findall(r"[^\W\d_]+", f"key {self.name.removesuffix(':json')}")[-1]
        return str(found[1] if (found := SECRET_NAME.search(word)) else word).lower()


class Redactor:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._secrets: dict[str, Secret] = {}
        # The values as they stand in a line of JSON, and a pattern for all that is masked.
        self._search: tuple[list[str], re.Pattern[str]] = ([], re.compile(f"()({re.escape(MASK)})"))
        self.add_variables(environ)

    def add_variables(self, environ: Mapping[str, str]) -> None:
        for name, value in environ.items():
            if SECRET_NAME.search(name) and not value.startswith("/") and len(value.strip()) >= MIN_SECRET_CHARS:
                self.add(name, value, is_key="API_KEY" in name.upper())

    def add_key(self, name: str, value: str) -> None:
        if len(value.strip()) >= MIN_SECRET_CHARS:
            self.add(name, value, is_key=True)

    def add_config(self, value: Any, key: str = "") -> None:
        """Find the secrets that were typed into config, such as `+api_key=sk-...`."""
        if isinstance(value, dict):
            for name, each in value.items():
                self.add_config(each, f"{key}.{name}".lstrip("."))
        elif isinstance(value, list):
            for each in value:
                self.add_config(each, key)
        elif type(value) in (str, int) and not _NO_SECRET.search(text := str(value)):
            text = re.sub(r"^(Bearer|Basic) (?=\S+$)", "", text)
            looks_random = SECRET_NAME.search(key) and _RANDOM.fullmatch(text)
            if _CREDENTIAL.search(key) or looks_random or _WELL_KNOWN.fullmatch(text):
                self.add(key, text, is_key=False)
            elif in_url := re.match(rf"[\w+]+{_URL_USER}([^\s/@]+)@", text):
                self.add(key, in_url[1], is_key=False)

    def add(self, name: str, value: str, *, is_key: bool) -> None:
        value = value.strip()
        if value and ((known := self._secrets.get(value)) is None or is_key > known.is_key):
            # A log holds a tool's arguments as JSON inside JSON.
            forms = {_json_escape(value): f"{name}:json", value: name}
            # Replaced, not changed: other threads are reading it.
            self._secrets = self._secrets | {form: Secret(label, form, is_key) for form, label in forms.items()}
            self._search = [*map(_json_escape, self._secrets)], self._pattern()

    def _pattern(self) -> re.Pattern[str]:
        """Compile the pattern of all secrets. A match's last group is the value, and the one before its prefix."""
        secrets = sorted(self._secrets.values(), key=lambda secret: -len(secret.value))
        anywhere = [re.escape(secret.value) for secret in secrets if secret.is_key or not secret.is_ordinary]
        labelled = [
            rf"((?i:{re.escape(secret.label)})\d*{_ASSIGNMENT}|{_URL_USER}(?={value}@))({value})(?!\w)"
            for secret in secrets
            if (value := re.escape(secret.value)) not in anywhere
        ]
        return re.compile("|".join([f"()({'|'.join([*anywhere, re.escape(MASK)])})", *labelled]))

    def __call__(self, text: str) -> str:
        return self._mask(text, []) if any(value in text for value in self._secrets) else text

    def without_keys(self, text: str) -> str:
        """Mask only keys. It is for text that tasks pass on, which keeps every other secret."""
        for secret in self._secrets.values():
            text = text.replace(secret.value, MASK) if secret.is_key and not secret.is_ordinary else text
        return text

    def _mask(self, text: str, names: list[str | None]) -> str:
        def replace(match: re.Match[str]) -> str:
            last = match.lastindex or 0
            names.append(secret.name if (secret := self._secrets.get(match[last])) else None)
            return match[last - 1] + MASK

        return self._search[1].sub(replace, text)

    def may_contain_secret(self, line: str) -> bool:
        """Whether data with this JSON may need masking. It is much quicker than `mask_data`."""
        return any(value in line for value in self._search[0])

    def mask_data(
        self, data: dict[str, Any], identifiers: Collection[str] = (), *, permanent: bool = False
    ) -> dict[str, Any]:
        """Return the data without secrets. Unless that is `permanent`, `restore_data` can undo it.

        Under the `identifiers`, at its top or one level down, only keys are masked: those fields name tasks and files.
        """
        if not self.may_contain_secret(json.dumps(data, ensure_ascii=False, default=str)):
            return data
        names: list[str | None] = []

        def mask(text: Any, field: str) -> Any:
            secret = self._secrets.get(str(text))
            if secret and field.lower().endswith(secret.label):
                names.append(secret.name)
                return MASK
            return self._mask(text, names) if isinstance(text, str) else text

        def walk(value: Any, field: str, depth: int) -> Any:
            if field in identifiers and depth <= 2:
                return _map_json(value, lambda text, _: self.without_keys(text) if isinstance(text, str) else text)
            if isinstance(value, dict) and depth < 2:
                return {mask(name, ""): walk(each, name, depth + 1) for name, each in value.items()}
            return _map_json(value, mask, field)

        found: dict[str, Any] = walk(data, "", 0)
        return {**found, MASKED: names} if any(names) and not permanent else found

    def restore_data(self, data: dict[str, Any], *, keys: bool = False) -> tuple[dict[str, Any], list[str]]:
        """Return the data as it was before `mask_data`, and the names of the secrets that are no longer known."""
        rest = {name: value for name, value in data.items() if name != MASKED}
        if not data.get(MASKED):
            return rest, []
        known = {s.name: s.value for s in reversed(self._secrets.values()) if keys or not s.is_key or s.is_ordinary}
        names = iter(data[MASKED])

        def restore(text: Any, _: str) -> Any:
            if not isinstance(text, str):
                return text
            return re.sub(re.escape(MASK), lambda _: known.get(next(names, None) or "", MASK), text)

        lost = [name.removesuffix(":json") for name in data[MASKED] if name and name not in known]
        return _map_json(rest, restore), list(dict.fromkeys(lost))

    def secret_in(self, path: Path) -> str | None:
        """Return the name of a secret that the file holds, if any."""
        forms = [(s, codec, s.value.encode(codec, "replace")) for s in self._secrets.values() for codec in _CODECS]
        window, overlap = b"", max((len(form) for *_, form in forms), default=0) + 512
        # Not with mmap, which kills the process when someone shortens the file meanwhile.
        with path.open("rb") as file:
            while forms and (chunk := file.read(CHUNK_BYTES)):
                window = window[-overlap:] + chunk
                for secret, codec, form in forms:
                    if form in window and (secret.is_key or not secret.is_ordinary or self._is_labelled(window, codec)):
                        return secret.name.removesuffix(":json")
        return None

    def _is_labelled(self, content: bytes, codec: str) -> bool:
        return self(text := content.decode(codec, "replace")) != text


_CODECS = ("utf-8", "utf-16-le")


def _json_escape(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _map_json(value: Any, change: Callable[[Any, str], Any], field: str = "") -> Any:
    """Apply `change` to each key and scalar of JSON data, passing it the name of the field too."""
    if isinstance(value, dict):
        return {change(name, ""): _map_json(each, change, str(name)) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_map_json(each, change, field) for each in value]
    return change(value, field)


def without_password(url: str) -> str:
    password = urlsplit(url).password
    return url.replace(f":{password}@", "@", 1) if password else url
