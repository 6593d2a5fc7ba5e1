"""Recorded requests and replies as text to read."""

import json


def transcript(exchanges):
    return "\n".join(line for number, exchange in enumerate(exchanges, 1) for line in exchange_lines(number, exchange))


def exchange_lines(number, exchange):
    settings = exchange.request
    messages, tools = settings.pop("messages"), settings.pop("tools", [])
    yield f"======== request {number}: HTTP {exchange.status}, tokens {dict(exchange.tokens)}"
    yield json.dumps(settings)
    for tool in tools:
        yield f"-------- tool\n{json.dumps(tool['function'], ensure_ascii=False)}"
    for message in messages:
        yield f"-------- {message['role']}"
        yield from message_lines(message)
    if exchange.error:
        yield f">>>>>>>> refused\n{exchange.error}"
    else:
        yield f">>>>>>>> reply ({exchange.reply['finish_reason']})"
        yield from message_lines(exchange.reply)
    yield ""


def message_lines(message):
    content = message.get("content") or []
    yield from [content] if isinstance(content, str) else (part.get("text", f"[{part['type']}]") for part in content)
    for call in message.get("tool_calls") or []:
        yield f"calls {call['function']['name']} {call['function']['arguments']}"
