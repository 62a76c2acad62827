"""Fast resampling inference."""
