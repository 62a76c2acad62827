"""The bootstrap of a quantile regression at many levels."""
