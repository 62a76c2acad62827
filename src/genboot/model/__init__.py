"""What is estimated: data, formula, family and penalty."""
