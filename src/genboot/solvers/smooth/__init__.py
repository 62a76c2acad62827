"""The exact solver for smooth losses."""
