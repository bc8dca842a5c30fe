"""Frames in, frames out: group, call the array statistics and label the result."""
