"""The protocol's methods."""
