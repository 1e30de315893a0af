"""Calls to AWS, with boto3's errors sorted by what a caller can do about them."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from bfsubmit.errors import ConfigError, Unavailable, missing_extra, one_line

CONNECTIONS = 16

_EXPIRED = frozenset({"ExpiredToken", "ExpiredTokenException", "RequestExpired"})
_UNKNOWN_KEYS = frozenset({"AuthFailure", "InvalidAccessKeyId", "UnrecognizedClientException"})
_NOT_NOW = _EXPIRED | frozenset(
    {
        # Throttling
        "EC2ThrottledException",
        "RequestLimitExceeded",
        "RequestThrottled",
        "SlowDown",
        "Throttling",
        "ThrottlingException",
        "TooManyRequestsException",
        # Capacity
        "InsufficientCapacity",
        "InsufficientFreeAddressesInSubnet",
        "InsufficientHostCapacity",
        "InsufficientInstanceCapacity",
        "InsufficientVolumeCapacity",
        "ReservationCapacityExceeded",
        "SpotMaxPriceTooLow",
        "UnfulfillableCapacity",
        # Quotas
        "InstanceLimitExceeded",
        "MaxSpotInstanceCountExceeded",
        "VcpuLimitExceeded",
        "VolumeLimitExceeded",
        # S3
        "ConditionalRequestConflict",
        "RequestTimeout",
    }
)


class _Answer(Exception):
    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


class Rejected(_Answer, ConfigError):
    """AWS has answered no, and would do so again."""


class NotNow(_Answer, Unavailable):
    """AWS has answered no, but may say yes later."""


class Api:
    """One service. Retries are botocore's; `repeat=False` is for calls that must not be doubled."""

    def __init__(
        self, service: str, profile: str | None, region: str | None, *, repeat: bool = True
    ) -> None:
        self._service = service
        self._profile = profile
        self._region = region
        self._repeat = repeat
        self._keys_worked = False

    @functools.cached_property
    def client(self) -> Any:
        with _translated(self._service):
            from botocore.config import Config

            session = _session(self._profile)
            # A client that is made without keys would never look for them again.
            if session.get_credentials() is None:
                raise ConfigError(
                    "There are no AWS credentials: give this account a role, or a profile in "
                    "~/.aws/credentials."
                )
            config = Config(
                connect_timeout=10,
                read_timeout=30,
                max_pool_connections=CONNECTIONS,
                retries={"mode": "standard"} | ({} if self._repeat else {"total_max_attempts": 1}),
            )
            return session.client(self._service, region_name=self._region, config=config)

    def call(self, operation: str, **parameters: Any) -> Any:
        """The reply, with a `Body` already read."""
        with self._asking():
            reply = getattr(self.client, operation)(**parameters)
            return reply | {"Body": reply["Body"].read()} if "Body" in reply else reply

    def pages(self, operation: str, **parameters: Any) -> Iterator[Any]:
        with self._asking():
            yield from self.client.get_paginator(operation).paginate(**parameters)

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            with _translated(self._service):
                yield
        except _Answer as error:
            if error.code in _EXPIRED | _UNKNOWN_KEYS:
                # A client reads a credentials file once, and a watcher outlives rotated keys.
                self.__dict__.pop("client", None)
                if self._keys_worked:
                    raise NotNow(str(error), error.code) from None
            raise
        self._keys_worked = True


def default_region(profile: str | None) -> str:
    with _translated("configuration"):
        region: str | None = _session(profile).region_name
    if not region:
        raise ConfigError("No AWS region is set: give region in [executor], or in ~/.aws/config.")
    return region


def _session(profile: str | None) -> Any:
    import boto3

    return boto3.Session(profile_name=profile)


@contextlib.contextmanager
def _translated(service: str) -> Iterator[None]:
    try:
        import boto3  # noqa: F401
        from botocore import exceptions
    except ImportError:
        raise missing_extra("amazon") from None
    try:
        yield
    except exceptions.ClientError as error:
        said = error.response.get("Error", {})
        code = said.get("Code", "")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        words = " ".join((said.get("Message") or "no reason given").split())
        message = f"AWS answered {error.operation_name} with {code}: {words}"
        if code in _NOT_NOW or status == 429:
            raise NotNow(message, code) from None
        raise (Unavailable(message) if status >= 500 else Rejected(message, code)) from None
    except (
        exceptions.ConfigParseError,
        exceptions.NoRegionError,
        exceptions.InvalidRegionError,
        exceptions.ParamValidationError,
        exceptions.PartialCredentialsError,
        exceptions.ProfileNotFound,
    ) as error:
        raise ConfigError(f"AWS {service}: {one_line(error)}") from None
    except exceptions.BotoCoreError as error:
        raise Unavailable(f"AWS {service} cannot be reached: {one_line(error)}") from None
