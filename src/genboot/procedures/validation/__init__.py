"""Bootstrap validation of a prediction model."""
