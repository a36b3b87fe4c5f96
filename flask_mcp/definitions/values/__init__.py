"""What a function returns, as JSON."""
