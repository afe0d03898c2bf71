"""Starts the shop, loads it through an outage, and checks every response."""
