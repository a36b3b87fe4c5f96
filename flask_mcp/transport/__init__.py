"""Streamable HTTP: its checks, auth, JSON-RPC, SSE and the binding to the SDK. No Flask."""
