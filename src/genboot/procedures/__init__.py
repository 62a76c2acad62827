"""One file per procedure, and the runner they share."""
