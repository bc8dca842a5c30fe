"""Statistics on arrays. NumPy and SciPy only; inputs are already validated."""
