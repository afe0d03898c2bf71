import os

from django.core.management.utils import get_random_secret_key

SECRET_KEY = get_random_secret_key()  # The shop signs nothing.
ALLOWED_HOSTS = ["127.0.0.1"]
INSTALLED_APPS = ["shop"]
MIDDLEWARE = ["django.middleware.locale.LocaleMiddleware"]
ROOT_URLCONF = "shop.urls"

LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("de", "Deutsch")]

# The host and user come from PGHOST and PGUSER.
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": os.environ["PGDATABASE"],
        "OPTIONS": {"pool": {"min_size": 4, "max_size": 4, "timeout": 10}},
    }
}
REDIS_URL = os.environ["REDIS_URL"]
# How long a product that has changed may still be served as it was.
STALE_AFTER_CHANGE = os.environ["STALE_AFTER_CHANGE"]

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"django.request": {"level": "ERROR"}},
}
