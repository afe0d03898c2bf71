from django.core.management.base import BaseCommand
from shop import catalogue
from shop.models import Product


class Command(BaseCommand):
    help = "Loads the products and listings that aren't cached. It is safe beside live traffic."

    def handle(self, **options: object) -> None:
        categories = dict(Product.objects.values_list("slug", "category"))
        for slug in categories:
            catalogue.product(slug)
        for category in set(categories.values()):
            catalogue.listing(category)
        self.stdout.write(f"{len(categories)} products and their listings are cached.")
