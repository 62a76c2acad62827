"""The exact solver for any smooth loss with any penalty that has a proximal step."""
