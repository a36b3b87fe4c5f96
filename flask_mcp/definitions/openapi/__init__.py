"""An HTTP operation as a tool, whether it is a view of this app or part of another service."""
