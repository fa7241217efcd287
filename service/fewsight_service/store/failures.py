"""What a failed Redis call means: an outage to wait out, a full store, or a fault that waiting won't mend."""

from collections.abc import Iterator
from contextlib import contextmanager

from redis import exceptions
from redis.asyncio.sentinel import MasterNotFoundError

from fewsight_service.problems import FullError, RefusedError, ServiceError, UnavailableError

_BAD_CREDENTIALS = (exceptions.AuthenticationError, exceptions.AuthorizationError)
_PASSING = (
    exceptions.ReadOnlyError,
    exceptions.ClusterDownError,
    exceptions.AskError,
    exceptions.TryAgainError,
)
_PASSING_REPLIES = (
    "BUSY",
    "MISCONF",
    "NOREPLICAS",
    "UNBLOCKED",
)  # which redis-py gives no types of their own
_LONGEST_QUOTE = 200


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
        raise _meaning(error) from error


def _meaning(error: BaseException) -> ServiceError:
    if isinstance(error, exceptions.RedisClusterException):  # it wraps what its last node said
        if "Cluster mode is not enabled" in str(error):
            return _refused("This Redis is not a cluster, or its ACL denies CLUSTER SLOTS.")
        error = error.__cause__ or error
    said = str(error)[:_LONGEST_QUOTE].rstrip(". ")
    match error:
        case exceptions.OutOfMemoryError():
            return FullError(
                "store_full",
                "The store is full. Delete episodes, forget their past with DELETE …/versions, "
                "or give Redis a larger maxmemory.",
            )
        case _ if isinstance(error, _BAD_CREDENTIALS):
            return _refused("Redis refused the user name or password in its URL.")
        case MasterNotFoundError() if "AuthenticationError" in str(error):  # it keeps only their texts
            return _refused("A Sentinel refused the sentinel_password in the Redis URL.")
        case MasterNotFoundError():
            return _unavailable("No Sentinel knows a working primary by the name in the Redis URL.")
        case exceptions.NoPermissionError():
            return _refused(f"Redis's ACL denies what Fewsight needs: {said}.")
        case exceptions.ResponseError() if isinstance(error, _PASSING) or said.startswith(_PASSING_REPLIES):
            return _unavailable(f"The store is unavailable: {said}.")
        case exceptions.ResponseError():
            return _refused(f"Redis refused a command or a script: {said}.")
    return _unavailable("The store is unavailable.")


def _refused(cause: str) -> ServiceError:
    return RefusedError("store_refused", cause)


def _unavailable(cause: str) -> ServiceError:
    return UnavailableError("store_unavailable", f"{cause} Try again shortly.")
