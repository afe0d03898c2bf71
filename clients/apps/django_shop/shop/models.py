from django.db import models
from django.utils.translation import get_language


class Product(models.Model):
    id = models.UUIDField(primary_key=True)
    version = models.IntegerField()
    name_en = models.TextField()
    name_de = models.TextField()

    class Meta:
        db_table = "product"
        managed = False

    @property
    def name(self) -> str:
        """In the active language."""
        return self.name_de if get_language() == "de" else self.name_en
