"""The manual's first screen as a site under gunicorn, with a herd to send at it."""

import os
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

from servers import HOST, PATIENT, ROOT, eventually

WORKERS, THREADS = 4, 16

_SETTINGS = """
SECRET_KEY, ALLOWED_HOSTS, ROOT_URLCONF, INSTALLED_APPS = "for tests", ["*"], "views", []
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates"}]
"""
_VIEWS = """
import os, time
from django.template import engines
from django.urls import path

def find_price(pk):
    with open("loads", "a") as loads:
        loads.write(".")
    time.sleep(0.3)
    return 5

def fragment(request):
    source = "{% load cacheshield %}{% cache 60 f %}{{ price }}{% endcache %}"
    page = engines["django"].from_string(source)
    return HttpResponse(page.render({"price": lambda: find_price(1)}))

urlpatterns = [
    path("product/<int:pk>", product),
    path("change/<int:pk>", lambda request, pk: HttpResponse(price_changed(pk))),
    path("page", cache_page(60)(lambda request: HttpResponse(find_price(1)))),
    path("fragment", fragment),
    path("value", lambda request: HttpResponse(cache.get_or_set("v", lambda: find_price(1)))),
]
open(f"ready.{os.getpid()}", "w").close()
"""
_WSGI = """
from django.core.wsgi import get_wsgi_application
application = get_wsgi_application()
import views
"""


@contextmanager
def site(port: int, backend: str | None = None) -> Iterator[Callable[[str, int], tuple[set, int]]]:
    """Gives a function from a path and a number of requests to their answers and their loads.

    With another `backend`, the site uses Django's own decorator and tag.
    """
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/django.md").read_text(), re.DOTALL)
    settings, views = _SETTINGS + blocks[0].replace(":6379", f":{port}"), blocks[1] + _VIEWS
    settings += f"CACHES['default'].setdefault('SHIELD', {{}}).update({PATIENT})\n"
    if backend is not None:
        settings = settings.replace("cacheshield.django.ShieldCache", backend)
        views = views.replace("cacheshield.django", "django.views.decorators.cache")
        views = re.sub(r", tags=\[.*?\]", "", views).replace("load cacheshield", "load cache")
    with tempfile.TemporaryDirectory() as name, socket.create_server((HOST, 0)) as listener:
        folder = Path(name)
        for file, text in {"settings.py": settings, "views.py": views, "wsgi.py": _WSGI}.items():
            (folder / file).write_text(text)

        def get(path: str) -> str:
            connection = HTTPConnection(*listener.getsockname(), timeout=30)
            try:
                connection.request("GET", path, headers={"Connection": "close"})
                return connection.getresponse().read().decode()
            finally:
                connection.close()

        def herd(path: str, requests: int) -> tuple[set, int]:
            (folder / "loads").write_text("")
            with ThreadPoolExecutor(requests) as pool:
                answers = set(pool.map(get, [path] * requests))
            return answers, len((folder / "loads").read_text())

        command = [sys.executable, "-m", "gunicorn", f"--bind=fd://{listener.fileno()}", "wsgi"]
        command += [f"--workers={WORKERS}", f"--threads={THREADS}", "--log-level=warning"]
        command += ["--no-control-socket"]
        source = str(ROOT / "clients/python/src")
        env = os.environ | {"DJANGO_SETTINGS_MODULE": "settings", "PYTHONPATH": source}
        with subprocess.Popen(command, cwd=folder, env=env, pass_fds=[listener.fileno()]) as server:
            try:
                eventually("the workers start", lambda: len([*folder.glob("ready.*")]) == WORKERS)
                yield herd
            finally:
                server.terminate()
