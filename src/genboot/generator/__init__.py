"""Networks, their training and their audit."""
