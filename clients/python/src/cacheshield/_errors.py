"""The errors that a call raises, besides the loader's own."""


class ShieldError(Exception):
    """The base of every error of this package."""


class ShieldTimeoutError(ShieldError, TimeoutError):
    """The call's `timeout` passed before there was a value."""


class OriginFailedError(ShieldError):
    """Another caller's load of the key just failed, and there is nothing to serve."""


class LimitFullError(ShieldError):
    """The limit on concurrent loads has no room for this one before the call's `timeout`."""


class OneShardError(ShieldError):
    """A client that isn't a cluster's was asked to invalidate tags on a node of a cluster."""


class UnavailableError(ShieldError):
    """Redis could not carry out a command that has no fallback, such as an invalidation."""


class ModuleMissingError(ShieldError):
    """The server has not loaded the Cacheshield module."""


class RecursiveLoadError(ShieldError):
    """A loader asked for a key that it is itself loading."""
