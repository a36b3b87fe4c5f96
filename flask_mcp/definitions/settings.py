"""The `MCP_` settings of one app, validated when the extension is set up."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, ValidationError
from pydantic import PositiveFloat as Seconds
from pydantic import PositiveInt as Count

MIB = 1024 * 1024
USUAL_EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"

# One string means a list of one. It is never split, as a key may hold any character.
Strings = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...],
    BeforeValidator(lambda value: (value,) if isinstance(value, str) else value),
]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=lambda name: f"MCP_{name.upper()}")

    url: str = Field("/mcp", pattern="^/")
    allowed_origins: Strings = ()
    authorization_servers: Strings = ()
    max_body_size: Count = 4 * MIB
    max_result_size: Count = 16 * MIB
    page_size: Count = 1000

    timeout: Seconds = 30
    stream_timeout: Seconds = 600
    answer_timeout: Seconds = 600
    heartbeat: Seconds = 3
    max_listeners: Count | None = None

    database_url: str | None = Field(None, repr=False)
    database_pool_size: Count = 10
    database_pool_timeout: Seconds = 5
    listen_url: str | None = Field(None, repr=False)
    gevent_wait_callback: bool = False

    vault_keys: Strings = Field((), repr=False)
    fetch_timeout: Seconds = 20
    fetch_max_size: Count = 10 * MIB

    rate_limit: str | None = None
    rate_limit_storage: str | None = Field(None, repr=False)
    idempotency_ttl: Seconds = 7 * 24 * 3600

    task_timeout: Seconds = 3600
    task_lease: Seconds = 60
    task_wait: Seconds = 45
    task_ttl: Seconds = 24 * 3600
    task_workers: NonNegativeInt = 4
    max_open_tasks: Count = 100

    call_log: bool = False
    call_log_ttl: Seconds = 30 * 24 * 3600

    knowledge_model: str = USUAL_EMBEDDING_MODEL
    knowledge_max_file_size: Count = 100 * MIB
    knowledge_background: bool = True
    speech_model: str = "openai/whisper-base"

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> "Settings":
        try:
            return cls.model_validate({k: v for k, v in config.items() if v is not None})
        except ValidationError as error:
            problems = "; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors())
            # pydantic's own message would print the values, and some are keys.
            raise ValueError(f"Invalid settings. {problems}.") from None
