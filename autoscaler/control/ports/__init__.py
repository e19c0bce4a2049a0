"""What the loop needs from the outside world. Each docstring here is the contract."""
