"""A small shop behind Cacheshield."""
