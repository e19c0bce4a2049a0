"""Computes a Plan from a Snapshot. Pure: no I/O, clock, logging or unseeded randomness."""
