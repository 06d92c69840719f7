"""Physical planning: exchanges, fragments and adaptive execution."""
