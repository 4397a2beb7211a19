"""A policy in use: scoring a file, and monitoring what it decides."""
