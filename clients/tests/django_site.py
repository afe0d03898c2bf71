"""A Django site in this process, for the tests of the integration."""

import atexit
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import django
import pytest
from django.apps import apps
from django.conf import settings
from django.core.cache import caches
from django.db import connection, connections, models
from django.test import override_settings
from servers import HOST, PASSWORD, PATIENT, USER, Standalone

OURS = "cacheshield.django.ShieldCache"
DJANGOS = "django.core.cache.backends.redis.RedisCache"

_folder = tempfile.TemporaryDirectory(prefix="cacheshield-")
atexit.register(_folder.cleanup)
settings.configure(
    SECRET_KEY="for tests",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["cacheshield.django"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{_folder.name}/db"}},
    CACHES={"default": {"BACKEND": "cacheshield.django.FakeShieldCache"}},
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.locale.LocaleMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
)
django.setup()
urlpatterns = []


class Label(models.Model):
    class Meta:
        app_label = "cacheshield"


class Brand(models.Model):
    class Meta:
        app_label = "cacheshield"


class Product(models.Model):
    category = models.IntegerField(default=1)
    price = models.IntegerField(default=1)
    brand = models.ForeignKey(Brand, models.SET_NULL, null=True)
    labels = models.ManyToManyField(Label)

    class Meta:
        app_label = "cacheshield"


apps.clear_cache()
with connection.schema_editor() as editor:
    editor.create_model(Label)
    editor.create_model(Brand)
    editor.create_model(Product)


def entry(redis: Standalone, backend: str = OURS, **shield: object) -> dict:
    """An entry of CACHES. Ours logs in as the documented user, who may not GET or SET."""
    login = f"{USER}:{PASSWORD}@" if backend == OURS else ""
    location = f"redis://{login}{HOST}:{redis.port}"
    return {"BACKEND": backend, "LOCATION": location, "SHIELD": PATIENT | shield}


@pytest.fixture
def cache(redis: Standalone) -> Iterator[Any]:
    """The default cache, beside one with the bridge, one with the local tier, and Django's own."""
    others = {"bridge": entry(redis, bridge=True), "local": entry(redis, local_size=100)}
    with override_settings(CACHES={"default": entry(redis), "old": entry(redis, DJANGOS)} | others):
        yield caches["default"]
        for alias in ("default", *others):
            caches[alias].shield.close()


def together(function: Callable, arguments: Sequence) -> list:
    """Calls the function with each argument, each in a thread."""

    def run(argument: object) -> object:
        try:
            return function(argument)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(run, arguments))
