"""Models whose terms are a statistic of the data, which minimises no loss."""
