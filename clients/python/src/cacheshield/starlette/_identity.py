"""Which requests get the same response."""

from collections.abc import Collection, Iterable
from hashlib import sha256
from operator import itemgetter

from starlette.requests import Request

# These describe the connection, the browser or the trace. Any other header may say who is asking.
_ROUTINE = """
    accept-encoding baggage b3 cache-control cdn-loop cf-connecting-ip cf-ray cf-visitor connection
    content-length dnt forwarded if-modified-since if-none-match keep-alive newrelic pragma priority
    referer request-id sec-ch-ua sec-ch-ua-mobile sec-ch-ua-platform sec-fetch-dest sec-fetch-mode
    sec-fetch-site sec-fetch-user sec-gpc sentry-trace te traceparent tracestate true-client-ip
    upgrade-insecure-requests user-agent via x-amz-cf-id x-amzn-trace-id x-b3-parentspanid
    x-b3-sampled x-b3-spanid x-b3-traceid x-cloud-trace-context x-correlation-id x-datadog-parent-id
    x-datadog-sampling-priority x-datadog-tags x-datadog-trace-id x-envoy-attempt-count
    x-envoy-expected-rq-timeout-ms x-envoy-external-address x-forwarded-for x-real-ip x-request-id
    x-request-start
"""
_OF_THE_URL = ("host", "x-forwarded-host", "x-forwarded-prefix", "x-forwarded-proto")
_name = itemgetter(0)


def _encoded(names: Iterable[str]) -> frozenset[bytes]:
    return frozenset(name.lower().encode("latin-1") for name in names)


def _digest(value: object) -> str:
    return sha256(ascii(value).encode()).hexdigest()[:40]


def variant(request: Request, vary: Collection[str]) -> str:
    return _digest([request.headers.getlist(name) for name in vary]) if vary else ""


def has_body(request: Request) -> bool:
    return any(
        name == b"transfer-encoding" or (name == b"content-length" and text != b"0")
        for name, text in request.scope["headers"]
    )


class Identity:
    def __init__(self, shared: bool, vary: Iterable[str], ignored: Iterable[str]) -> None:
        self._shared = shared
        self._always = _encoded([*_OF_THE_URL, *vary])
        self._ignored = _encoded([*_ROUTINE.split(), *ignored]) - self._always

    def of(self, request: Request, *more: object) -> str:
        """The sorts are stable, since the order of one name's values has a meaning."""
        scope = request.scope
        if self._shared:
            headers = [pair for pair in scope["headers"] if pair[0].lower() in self._always]
        else:
            headers = [pair for pair in scope["headers"] if pair[0].lower() not in self._ignored]
        headers.sort(key=_name)
        query = sorted(request.query_params.multi_items(), key=_name)
        url = scope.get("scheme"), scope.get("root_path"), scope["path"], query
        return _digest((scope["method"], url, headers, more))
