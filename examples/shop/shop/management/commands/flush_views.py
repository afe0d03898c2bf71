import time

from django.core.management.base import BaseCommand
from django.db import OperationalError, connection
from redis import RedisError
from shop import counter


class Command(BaseCommand):
    help = "Moves queued views to the database until it is killed. Any number can run at once."
    requires_system_checks = ()

    def handle(self, **options: object) -> None:
        while True:
            try:
                if counter.flush() < counter.BATCH:
                    counter.prune_receipts()
                    time.sleep(0.1)
            except (RedisError, OperationalError) as error:
                self.stderr.write(f"flush_views will try again in a second: {error}")
                connection.close()
                time.sleep(1)
