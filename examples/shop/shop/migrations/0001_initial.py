from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = ()

    operations = (
        migrations.CreateModel(
            name="Product",
            fields=[
                ("slug", models.SlugField(primary_key=True, serialize=False)),
                ("category", models.SlugField()),
                ("name", models.TextField()),
                ("price", models.DecimalField(decimal_places=2, max_digits=8)),
            ],
        ),
        migrations.CreateModel(
            name="ViewCount",
            fields=[
                ("slug", models.SlugField(primary_key=True, serialize=False)),
                ("total", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="ViewReceipt",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("counted", models.DateTimeField(db_index=True)),
            ],
        ),
    )
