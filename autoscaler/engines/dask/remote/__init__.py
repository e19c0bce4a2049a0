"""What runs inside the scheduler. It is sent there as text, so it imports only Dask, Python and its own modules."""
