"""What an operator can set. Each field is the variable FEWSIGHT_<NAME>; a few are also flags."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ByteSize,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from fewsight.errors import FewsightError
from fewsight.results import MAX_OBJECTS, Role

MIB = 1 << 20
GIB = 1 << 30
DEFAULT_TENANT = "default"
NAME_PATTERN = r"[A-Za-z0-9_-]{1,64}"  # of tenants and episode ids, which go into Redis keys as they are
PREFIX_PATTERN = r"(/[A-Za-z0-9_~@:-][A-Za-z0-9._~@:-]*)*/?"  # of a proxy's path, which goes into headers

Bytes = Annotated[ByteSize, Field(gt=0)]  # a number, or text such as 512MiB


class SettingsError(FewsightError):
    """The service can't start as it is set up."""


class Limits(BaseModel):
    """The most that a request, an image or an episode may hold."""

    max_request_bytes: Bytes = ByteSize(GIB)
    max_json_bytes: Bytes = ByteSize(64 * MIB)
    max_image_bytes: Bytes = ByteSize(64 * MIB)
    max_declared_pixels: PositiveInt = 256_000_000
    max_decoded_pixels: PositiveInt = 64_000_000
    max_queries: PositiveInt = 2_000
    max_scores: PositiveInt = 200_000
    max_classes: PositiveInt = 2_000
    max_images: PositiveInt = 20_000
    max_holdout: PositiveInt = 20_000
    max_pool: PositiveInt = 20_000
    max_rejects: PositiveInt = 2_000
    max_objects: PositiveInt = MAX_OBJECTS
    max_tags: PositiveInt = 20
    max_versions: PositiveInt = 20
    max_label_length: PositiveInt = 200

    def most(self, role: Role) -> int:
        return {
            "support": self.max_images,
            "reject": self.max_rejects,
            "holdout": self.max_holdout,
            "pool": self.max_pool,
        }[role]


def _default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share") / "fewsight"


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix="FEWSIGHT_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    root_path: str = Field("", pattern=f"^{PREFIX_PATTERN}$")
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    checkpoint: str = "default"
    device: str = "auto"

    redis_url: SecretStr | None = None
    redis_timeout_seconds: PositiveFloat = 5
    require_redis: bool = False
    data_dir: Path = Field(default_factory=_default_data_dir)
    store_bytes: Bytes = ByteSize(4 * GIB)

    api_keys: Annotated[list[tuple[str, SecretStr]], NoDecode] = []
    allow_anonymous: bool = False
    quota_bytes: Bytes | None = None
    tenant_quotas: Annotated[dict[str, Bytes], NoDecode] = {}

    max_pending_queries: PositiveInt | None = None  # by default, follows the encoder's batch size
    max_pending_changes: PositiveInt = 32
    max_pending_reads: PositiveInt = 128
    stall_seconds: PositiveFloat = 20
    drain_seconds: PositiveInt = 600
    rebuild_wait_seconds: PositiveFloat = 5
    lease_seconds: PositiveFloat = 120
    job_seconds: PositiveInt = 24 * 3600
    upload_seconds: PositiveInt = 3600
    unused_cache_seconds: PositiveInt = 7 * 24 * 3600
    cache_bytes: Bytes = ByteSize(384 * MIB)
    decode_bytes: Bytes = ByteSize(512 * MIB)
    fit_bytes: Bytes = ByteSize(4 * GIB)

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """From the environment, overridden by the flags that were given."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            # Pydantic's own message would quote the value, which may be a secret.
            first = error.errors()[0]
            where = f"FEWSIGHT_{str(first['loc'][0]).upper()}: " if first["loc"] else ""
            raise SettingsError(where + first["msg"].removeprefix("Value error, ")) from None

    @property
    def limits(self) -> Limits:
        return Limits(**{name: getattr(self, name) for name in Limits.model_fields})

    def quota(self, tenant: str) -> int | None:
        return self.tenant_quotas.get(tenant, self.quota_bytes)

    def record_bytes(self, tenant: str) -> int:
        """The most that a tenant's job records may take, and each of its episodes' receipts."""
        quota = self.quota(tenant)
        return max(16 << 10, min(2 * MIB, quota // 32)) if quota else 2 * MIB

    @field_validator("api_keys", mode="before")
    @classmethod
    def _parse_keys(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        pairs = _tenant_pairs(value, "KEY")
        if len({key for _, key in pairs}) < len(set(pairs)):
            raise ValueError("two tenants have the same key")
        return pairs

    @field_validator("tenant_quotas", mode="before")
    @classmethod
    def _parse_quotas(cls, value: Any) -> Any:
        return dict(_tenant_pairs(value, "SIZE")) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.api_keys or self.allow_anonymous or is_loopback(self.host)):
            raise ValueError(
                f"Anyone who can reach {self.host} could read and delete episodes. "
                "Set FEWSIGHT_API_KEYS, or pass --allow-anonymous."
            )
        if self.require_redis and not self.redis_url:
            raise ValueError(
                "Set FEWSIGHT_REDIS_URL: without it, each replica would keep a store of its own."
            )
        return self


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def _tenant_pairs(text: str, what: str) -> list[tuple[str, str]]:
    pairs = []
    for position, item in enumerate(text.strip().removesuffix(",").split(","), 1):
        match = re.fullmatch(rf"\s*({NAME_PATTERN})\s*:\s*([!-~]+)\s*", item)
        if not match:
            raise ValueError(f"item {position} is not tenant:{what}, with a tenant matching {NAME_PATTERN}")
        pairs.append((match[1], match[2]))
    return pairs
