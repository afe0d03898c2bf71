"""The entry for INSTALLED_APPS, which brings the checks and the fragment tag."""

from django.apps import AppConfig
from django.core import checks

from ._checks import check_middleware, check_servers, check_transactions, shield_caches
from ._stack import check_declarations


class CacheshieldConfig(AppConfig):
    name = "cacheshield.django"
    label = "cacheshield"

    def ready(self) -> None:
        # A WSGI server runs no checks, and a wrong setting must stop it too.
        shield_caches()
        check_declarations()
        for check in (check_servers, check_middleware, check_transactions):
            checks.register(check, checks.Tags.caches)
