"""Outbound HTTP that reaches only what a toolkit declared."""
