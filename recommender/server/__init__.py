"""The HTTP server, and the child processes that it keeps running."""
