"""Lets Ray Tune's trials grow into capacity that the cluster does not have yet."""

from autoscaler.tune.allocation import ShareCapacity

__all__ = ["ShareCapacity"]
