"""Who gets which weight."""
