"""What a function takes, and the JSON Schemas that describe it."""
