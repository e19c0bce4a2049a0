"""The basic data types: amounts, labels, demand, instance types and the states of a node."""
