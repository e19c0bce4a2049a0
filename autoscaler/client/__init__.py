"""Talks to a running loop, with the standard library alone."""
