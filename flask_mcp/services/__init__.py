"""What a call may use: the database, secrets, outbound HTTP, the mailbox, the knowledge base."""
