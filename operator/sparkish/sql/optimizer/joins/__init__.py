"""Cost-based rewrites of groups of joins."""
