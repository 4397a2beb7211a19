"""What rules read of some rows. Nothing here knows the models or the tasks."""
