"""How the published heads learn."""
