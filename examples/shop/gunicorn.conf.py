import os

wsgi_app = "shop.wsgi"
raw_env = ["DJANGO_SETTINGS_MODULE=shop.settings"]
bind = f"127.0.0.1:{os.environ.get('PORT', '8000')}"
workers = int(os.environ.get("WORKERS", "4"))
threads = 4
keepalive = 60
loglevel = "warning"
control_socket_disable = True


def post_worker_init(worker: object) -> None:
    os.write(1, b"ready\n")
