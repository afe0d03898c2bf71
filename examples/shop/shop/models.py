from django.db import models


class Product(models.Model):
    slug = models.SlugField(primary_key=True)
    category = models.SlugField()
    name = models.TextField()
    price = models.DecimalField(max_digits=8, decimal_places=2)


class ViewCount(models.Model):
    # With a foreign key, the queued view of a deleted product would fail its whole batch.
    slug = models.SlugField(primary_key=True)
    total = models.BigIntegerField()


class ViewReceipt(models.Model):
    """Says that the view with this id is already in its product's total."""

    id = models.UUIDField(primary_key=True)
    counted = models.DateTimeField(db_index=True)
