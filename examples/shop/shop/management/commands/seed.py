import os

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.core.management.base import BaseCommand
from shop import catalogue
from shop.models import Product


class Command(BaseCommand):
    help = "Adds 24 products, 3 customers and a manager. Their password is $SHOP_PASSWORD."

    def handle(self, **options: object) -> None:
        password = make_password(os.environ["SHOP_PASSWORD"])
        for name in ("customer1", "customer2", "customer3", "manager"):
            fields = {"password": password, "is_superuser": name == "manager"}
            User.objects.update_or_create(username=name, defaults=fields)
        for kind in ("chair", "desk", "lamp", "stool"):
            for wood in ("ash", "beech", "elm", "oak", "pine", "teak"):
                name = f"{wood} {kind}".capitalize()
                catalogue.add(Product(f"{wood}-{kind}", f"{kind}s", name, price=20))
