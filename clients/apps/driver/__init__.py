"""Loads a shop while its products change, and checks every response."""
