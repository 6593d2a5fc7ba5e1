"""A knowledge base: conf/knowledge/NAME.yaml."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, field_validator, model_validator

from runner.spec.agent import Price, Url, Variable
from runner.spec.base import Duration, Names, Spec


class EmbeddingPrice(Price):
    output: NonNegativeFloat = 0


class Embedding(Spec):
    provider: Literal["ollama", "openai", "onnx"] = "ollama"
    # For onnx, a folder or a Hugging Face repository.
    id: str = Field(min_length=1)
    base_url: Url | None = None
    api_key_env: Variable | None = None
    # What the model was trained to find before a query and a passage. Those of well-known models are filled in.
    query_prefix: str | None = None
    passage_prefix: str | None = None
    # Passages in one request. Some hosted services take no more than ten.
    batch: int = Field(10, ge=1, le=2048)
    timeout: Duration = 120
    pooling: Literal["mean", "cls"] | None = None
    price: EmbeddingPrice | None = None

    @property
    def is_paid(self) -> bool:
        """A server that wants a key may charge."""
        return bool(self.price or self.api_key_env)

    @model_validator(mode="after")
    def _fits_the_provider(self) -> Self:
        if self.provider == "openai" and not self.base_url:
            raise ValueError("the provider openai needs base_url, such as https://api.openai.com/v1.")
        for key in ("base_url", "api_key_env") if self.provider == "onnx" else ("pooling",):
            if getattr(self, key):
                raise ValueError(f"`{key}` does not apply to the provider {self.provider}. Remove it.")
        return self


def _by_id(value: Any) -> Any:
    return {"id": value} if isinstance(value, str) else value


class KnowledgeBase(Spec):
    # Tells an agent what it can find here.
    description: str = ""
    sources: Names
    exclude: Names = ()
    embedding: Annotated[Embedding | None, BeforeValidator(_by_id)] = None

    @field_validator("sources")
    @classmethod
    def _names_something(cls, sources: tuple[str, ...]) -> tuple[str, ...]:
        if not sources or not all(source.strip() for source in sources):
            raise ValueError("list files, folders or patterns such as docs/**/*.pdf.")
        if any(source.startswith("!") for source in sources):
            raise ValueError("list what to leave out under `exclude`, without the !.")
        return sources
