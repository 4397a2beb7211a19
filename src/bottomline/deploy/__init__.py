"""A policy in use: scoring a file, monitoring what it decides, and serving it."""
