"""The built-in kinds of SOURCE."""
