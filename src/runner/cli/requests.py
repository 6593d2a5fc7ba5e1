"""Prints what `plan --requests` has found."""

import asyncio
import json
from collections.abc import Iterator, Sequence
from typing import Any

from runner.cli.format import print_table, printable
from runner.engine.context import Services
from runner.harness.system_prompt import persona_text
from runner.launch.preview import Preview, previews
from runner.project_dir import ProjectDir
from runner.spec.run import RunSpec
from runner.store.records import estimated_tokens

CONVERSATION = ("system", "tools", "messages", "input")


def print_requests(project: ProjectDir, arms: Sequence[RunSpec]) -> None:
    async def print_all() -> None:
        services = Services(project)
        try:
            for spec in arms:
                project.add_keys(spec.key_variables)
                async for preview in previews(services, spec):
                    print(f"\n=== {' '.join([preview.unit, *map('='.join, spec.arm.items())])}")
                    if earlier := preview.session:
                        print(f"The conversation of '{earlier}' goes before this, and is not counted here.")
                    _print_sizes(preview)
                    print(printable(project.redact("\n".join(_lines(preview.body)))))
        finally:
            await services.close()

    asyncio.run(print_all())


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _messages(body: dict[str, Any]) -> list[tuple[str, str]]:
    """List a request's roles and texts, in any provider's format."""
    found = [{"role": "system", "content": body["system"]}] if "system" in body else []
    found += body.get("messages") or body.get("input") or []
    texts = [each["content"] for each in found]
    joined = [text if isinstance(text, str) else "".join(block["text"] for block in text) for text in texts]
    return list(zip((each["role"] for each in found), joined, strict=True))


def _print_sizes(preview: Preview) -> None:
    system = "".join(text for role, text in _messages(preview.body) if role != "user")
    persona = persona_text(preview.opening.agent)
    parts = {"persona": persona, "on tools and skills": system.replace(persona, "", 1).strip()}
    parts |= {f"tool {each.get('function', each)['name']}": _as_json(each) for each in preview.body.get("tools", [])}
    parts = {name: text for name, text in (parts | preview.opening.parts).items() if text}
    sizes = {name: (len(text), estimated_tokens(len(text.encode(errors="replace")))) for name, text in parts.items()}
    rows = [*sizes.items(), ("total", tuple(map(sum, zip(*sizes.values(), strict=True))))]
    print_table(["part", "characters", "about tokens"], [[name, *(f"{n:,}" for n in size)] for name, size in rows])


def _lines(body: dict[str, Any]) -> Iterator[str]:
    yield f"\n--- settings\n{_as_json({key: value for key, value in body.items() if key not in CONVERSATION})}"
    if tools := body.get("tools"):
        yield "\n".join(["--- tools", *map(_as_json, tools)])
    yield from (f"--- {role}\n{text}" for role, text in _messages(body))
