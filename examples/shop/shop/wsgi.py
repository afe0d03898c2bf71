from django.core.wsgi import get_wsgi_application

application = get_wsgi_application()

from . import catalogue  # noqa: E402 (models can be imported only once Django is set up)

catalogue.keep_guard()
