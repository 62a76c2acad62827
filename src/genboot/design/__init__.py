"""The design matrix: its products, its rank and its standardisation."""
