"""Schedule, retry, time, stop and resume. Written once, async."""
