"""Which settings a provider ignores or refuses, from its own documentation. A stored run is not held to these."""

import re
from urllib.parse import urlsplit

from runner.errors import UserError
from runner.spec.agent import Model

GLM_HOSTS = ("api.z.ai", "open.bigmodel.cn")


def _host(model: Model) -> str:
    return urlsplit(model.base_url or "").hostname or ""


def _version(model: Model, family: str) -> tuple[int, int]:
    """Read the version after a family's name in the id: (5, 4) for gpt-5.4, and (0, 0) for another family."""
    found = re.match(rf"(?:{family})-(\d+)(?:[.-](\d)(?!\d))?", model.id)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def _is_glm(model: Model) -> bool:
    return _host(model) in GLM_HOSTS or model.compat.get("thinkingFormat") == "zai"


def _is_reasoning(model: Model) -> bool:
    return model.reasoning not in (None, "off")


def _needs_responses(model: Model) -> bool:
    return model.provider == "openai" and _version(model, "gpt") >= (5, 4) and _is_reasoning(model)


def uses_responses(model: Model) -> bool:
    """Whether it is called through OpenAI's Responses API. Another host may serve the same model without one."""
    return model.api == "responses" or (not model.api and _host(model) == "api.openai.com" and _needs_responses(model))


def sent_temperature(model: Model) -> float | None:
    """GLM takes two decimals, and a sampler draws many more."""
    return round(model.temperature, 2) if model.temperature and _is_glm(model) else model.temperature


def check_model(model: Model) -> None:
    """Raise UserError, starting with the key, for a setting that would be ignored or refused."""
    if model.temperature is not None and (problem := _temperature_problem(model, model.temperature)):
        raise UserError(f"temperature: {problem}")
    always_thinks = re.match("claude-(fable|mythos)", model.id) or _version(model, "claude-(?:opus|sonnet)") >= (5, 5)
    if model.provider == "anthropic" and model.reasoning == "off" and always_thinks:
        raise UserError(f"reasoning: {model.id} cannot turn thinking off. Use `low`, or another level.")
    if model.api == "chat" and _host(model) == "api.openai.com" and _needs_responses(model):
        raise UserError(f"api: {model.id} can reason and use tools only through `responses`. Use that one.")


def _temperature_problem(model: Model, temperature: float) -> str | None:
    if model.ignores_temperature:
        return "DeepSeek ignores it while it thinks. Use model=deepseek-chat or reasoning: off, or set it to null."
    if model.provider == "anthropic" and _version(model, "claude-[a-z]+") >= (4, 7):
        return f"{model.id} takes none. Remove it."
    if (model.provider == "anthropic" or _is_glm(model)) and temperature > 1:
        return f"{model.id} takes 0 to 1, and this is {temperature:g}."
    gpt = _version(model, "gpt") if not re.search("-(chat|oss)", model.id) else (0, 0)
    if model.provider == "openai" and (gpt == (5, 0) or re.match(r"o\d(-|$)", model.id)):
        return f"{model.id} always reasons, and so takes none. Remove it."
    if model.provider == "openai" and gpt > (5, 0) and _is_reasoning(model):
        return f"{model.id} takes none while it reasons. Remove it, or set reasoning: off."
    return None
