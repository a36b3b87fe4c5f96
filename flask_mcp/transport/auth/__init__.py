"""Who may send a request: tokens, origins, and the state that clients carry for us."""
