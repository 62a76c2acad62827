"""The bootstrap and the double bootstrap."""
