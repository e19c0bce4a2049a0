"""The vocabulary: amounts, labels, demand, instance types and the lifecycle of a node."""
