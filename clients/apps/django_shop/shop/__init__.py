"""A catalogue in English and German, read through Cacheshield."""
