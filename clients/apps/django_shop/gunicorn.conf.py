"""How the shop is served, and what each worker does as it starts and ends."""

import json
import os

wsgi_app = "django.core.wsgi:get_wsgi_application()"
raw_env = ["DJANGO_SETTINGS_MODULE=shop.settings"]
bind = f"127.0.0.1:{os.environ['PORT']}"
workers = int(os.environ["WORKERS"])
# A request keeps its database connection while it waits for another's load. With more threads than
# connections, the waiters could hold them all.
threads = 4
keepalive = 60
loglevel = "warning"
control_socket_disable = True


def post_worker_init(worker: object) -> None:
    from django.db import connections
    from shop import catalogue

    catalogue.build_guard()
    connections.close_all()
    os.write(1, b"ready\n")


def worker_exit(server: object, worker: object) -> None:
    from django.db import connection
    from shop import catalogue

    catalogue.shield.close()
    pool = connection.pool.get_stats()
    out = pool["pool_size"] - pool["pool_available"]
    os.write(1, f"{json.dumps({'connections_out': out, 'events': catalogue.events})}\n".encode())
    connection.close_pool()
