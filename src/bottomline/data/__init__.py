"""Tables: reading them, checking their columns and labels, and splitting their rows."""
