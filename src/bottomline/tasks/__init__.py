"""What depends on the kind of outcome. A task fills the expected and the realized payoffs."""
