"""The project lead's pages."""
