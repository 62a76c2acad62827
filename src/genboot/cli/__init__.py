"""The genboot command."""
