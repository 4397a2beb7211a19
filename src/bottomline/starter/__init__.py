"""A new project, outside the checkout."""
