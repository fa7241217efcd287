"""The models that a tenant's export jobs have made, until they are fetched from any replica.

They are large and outside the quota, so only the newest few are kept, and not for long.
"""

from collections.abc import AsyncIterator

from fewsight_service.store.connection import Connection

KEPT, SECONDS = 2, 600
_PIECE_BYTES = 4 << 20

_APPEND = """#!lua
redis.call('RPUSH', KEYS[1], ARGV[1])
redis.call('EXPIRE', KEYS[1], ARGV[2])
"""


class Models:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    async def put(self, tenant: str, job_id: str, model: bytes) -> None:
        order = f"fewsight:{{{tenant}}}:models"
        await self._redis.run(_APPEND, [order], job_id, SECONDS)
        for oldest in await self._redis.call("LRANGE", order, 0, -1 - KEPT):
            await self.drop(tenant, oldest.decode())
        try:
            for start in range(0, len(model), _PIECE_BYTES):
                await self._redis.run(
                    _APPEND, [_key(tenant, job_id)], model[start : start + _PIECE_BYTES], SECONDS
                )
        except BaseException:  # Redis may be full, and half a model would keep it so
            await self.drop(tenant, job_id)
            raise

    async def pieces(self, tenant: str, job_id: str) -> AsyncIterator[bytes | None]:
        """None takes the place of what is no longer kept."""
        for index in range(await self._redis.call("LLEN", key := _key(tenant, job_id)) or 1):
            yield await self._redis.call("LINDEX", key, index)

    async def drop(self, tenant: str, job_id: str) -> None:
        await self._redis.call("UNLINK", _key(tenant, job_id))
        await self._redis.call("LREM", f"fewsight:{{{tenant}}}:models", 0, job_id)


def _key(tenant: str, job_id: str) -> str:
    return f"fewsight:{{{tenant}}}:model:{job_id}"
