"""What redis-py's errors mean for a cache."""

from redis import exceptions as errors

from .._errors import ModuleMissingError

_NO_SERVICE = ("BUSY ", "UNBLOCKED ")
_NO_WRITES = ("MISCONF ", "NOREPLICAS ")
_BAD_CREDENTIALS = (errors.AuthenticationError, errors.AuthorizationError)
_OUTAGES = (
    OSError,
    errors.ClusterDownError,
    errors.ConnectionError,
    errors.InvalidResponse,
    errors.ReadOnlyError,
    errors.TimeoutError,
    errors.TryAgainError,
)


class Outage(Exception):
    """The server can't serve now."""


class Late(Outage):
    """The server did not answer in time."""

    def __init__(self, timeout: float) -> None:
        super().__init__(f"no reply in {timeout:g} s")
        self.timeout = timeout


class Lost(Outage):
    """The other side closed a connection that was open."""


class Unsent(Lost):
    """It did so before the commands were sent."""


class Crowded(Exception):
    """The server is answering, but the time went on waiting behind this process's own commands."""

    def __init__(self, timeout: float) -> None:
        super().__init__(f"waited {timeout:g} s behind this process's other commands")


class Unwritable(Exception):
    """The server takes no writes: it is full, a save has failed, or it has too few replicas."""


def caused(error: Exception, cause: BaseException) -> Exception:
    error.__cause__ = cause
    return error


def broken(error: Exception, timeout: float) -> Exception:
    """The fault for an error that ended an open connection."""
    if isinstance(error, errors.TimeoutError):
        return caused(Late(timeout), error)
    if type(error) is errors.ConnectionError or isinstance(error, OSError):
        return caused(Lost(str(error)), error)
    return error


def overdue(timeout: float, silence: float) -> Exception:
    """The fault of a command that had to queue, at a server that has been silent for so long."""
    return Late(timeout) if silence >= timeout / 2 else Crowded(timeout)


def is_outage(error: BaseException) -> bool:
    if isinstance(error, (Outage, *_OUTAGES)):
        return not isinstance(error, _BAD_CREDENTIALS)
    return isinstance(error, errors.ResponseError) and str(error).startswith(_NO_SERVICE)


def explain(error: Exception, timeout: float) -> Exception:
    """The error that a link raises. `timeout` is that of its sockets."""
    if isinstance(error, Outage):
        return error
    if isinstance(error, errors.TimeoutError):
        return caused(Late(timeout), error)
    if is_outage(error):
        return caused(Outage(f"{type(error).__name__}: {error}"), error)
    if isinstance(error, errors.OutOfMemoryError) or str(error).startswith(_NO_WRITES):
        return caused(Unwritable(str(error)), error)
    text = str(error).lower()
    if isinstance(error, errors.ResponseError) and "unknown command" in text and "cache." in text:
        advice = "the server has no CACHE.* commands: start it with --loadmodule libcacheshield.so"
        return caused(ModuleMissingError(advice), error)
    return error
