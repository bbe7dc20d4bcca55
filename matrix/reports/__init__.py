"""Results to text. Pure functions."""
