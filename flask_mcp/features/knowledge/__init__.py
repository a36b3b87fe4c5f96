"""A knowledge base for each user, in PostgreSQL with pgvector. The core never imports it."""
