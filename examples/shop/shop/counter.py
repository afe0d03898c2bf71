"""Counts views by write-behind: they queue on a Redis Stream, and reach the database in batches."""

import socket
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import redis
from django.conf import settings
from django.db import connection

from .models import ViewReceipt

STREAM, GROUP = "views", "flushers"
BATCH = 500
MOST_QUEUED = 2000
ABANDONED_MS = 1000
RECEIPT_LIFE = timedelta(days=1)

client = redis.Redis.from_url(
    settings.REDIS_URL,
    protocol=2,
    decode_responses=True,
    socket_timeout=0.5,
    socket_connect_timeout=0.5,
)

# MAXLEN would bound the stream by dropping views. This refuses the new one instead.
_enqueue = client.register_script("""
if redis.call('XLEN', KEYS[1]) >= tonumber(ARGV[1]) then return false end
return redis.call('XADD', KEYS[1], '*', 'view', ARGV[2], 'slug', ARGV[3])
""")

# One statement, so a view's receipt and its place in the total commit together. The rows are
# locked in order, so that two flushers can't deadlock.
_COUNT = """
WITH batch AS (
    SELECT * FROM unnest(%s::uuid[], %s::text[]) AS batch (id, slug)
), uncounted AS (
    INSERT INTO shop_viewreceipt (id, counted) SELECT id, now() FROM batch ORDER BY id
    ON CONFLICT DO NOTHING RETURNING id
)
INSERT INTO shop_viewcount (slug, total)
SELECT slug, count(*) FROM batch JOIN uncounted USING (id) GROUP BY slug ORDER BY slug
ON CONFLICT (slug) DO UPDATE SET total = shop_viewcount.total + excluded.total
"""

# One statement, so the total and the receipts come from the same snapshot.
_TOTAL = """
SELECT coalesce((SELECT total FROM shop_viewcount WHERE slug = %s), 0) + count(*)
FROM unnest(%s::uuid[]) AS queued (id)
WHERE NOT EXISTS (SELECT FROM shop_viewreceipt WHERE id = queued.id)
"""


def record(slug: str) -> None:
    view = str(uuid4())
    with suppress(redis.RedisError):
        if _enqueue([STREAM], [MOST_QUEUED, view, slug]):
            return
    # A command that timed out may have queued the view too. Its receipt makes that harmless.
    _count({view: slug})


def total(slug: str) -> int | None:
    """Every view that has been recorded, or None while the queue can't be read."""
    # The stream comes first: a view that has left it is already in the database.
    try:
        queued = {fields["view"] for _, fields in client.xrange(STREAM) if fields["slug"] == slug}
    except redis.RedisError:
        return None
    with connection.cursor() as cursor:
        cursor.execute(_TOTAL, [slug, list(queued)])
        return cursor.fetchone()[0]


def flush() -> int:
    """Moves one batch to the database, and returns its size."""
    if entries := _take():
        _count({fields["view"]: fields["slug"] for _, fields in entries})
        ids = [id for id, _ in entries]
        client.pipeline(transaction=True).xack(STREAM, GROUP, *ids).xdel(STREAM, *ids).execute()
    return len(entries)


def prune_receipts() -> None:
    """A receipt must outlive its view's time in the stream, however long that is."""
    since = datetime.now(UTC)
    for oldest, _ in client.xrange(STREAM, count=1):
        since = datetime.fromtimestamp(int(oldest.partition("-")[0]) / 1000, UTC)
    ViewReceipt.objects.filter(counted__lt=since - RECEIPT_LIFE).delete()


def _take() -> list[tuple[str, dict[str, str]]]:
    """A batch that another flusher took and never finished, or else a new one."""
    consumer = socket.gethostname()
    try:
        if abandoned := client.xautoclaim(STREAM, GROUP, consumer, ABANDONED_MS, count=BATCH)[1]:
            return abandoned
    except redis.ResponseError as error:
        if not str(error).startswith("NOGROUP"):
            raise
        client.xgroup_create(STREAM, GROUP, id="0", mkstream=True)
    streams = client.xreadgroup(GROUP, consumer, {STREAM: ">"}, count=BATCH)
    return streams[0][1] if streams else []


def _count(slugs_by_view: Mapping[str, str]) -> None:
    with connection.cursor() as cursor:
        cursor.execute(_COUNT, [list(slugs_by_view), list(slugs_by_view.values())])
