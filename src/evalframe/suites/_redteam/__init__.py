"""Harmless attacks on a user's own agent, as cases and metrics."""
