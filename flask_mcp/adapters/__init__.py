"""Where Flask comes in: the extension, the WSGI middleware, the CLI and the test client."""
