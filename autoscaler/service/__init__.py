"""Wires the parts into a running autoscaler."""
