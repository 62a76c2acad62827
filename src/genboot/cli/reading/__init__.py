"""From a user's file to a data frame."""
