from django.apps import AppConfig

from cacheshield.django import invalidate_on_change


class ShopConfig(AppConfig):
    name = "shop"

    def ready(self) -> None:
        invalidate_on_change(self.get_model("Product"), ["product:{slug}", "category:{category}"])
