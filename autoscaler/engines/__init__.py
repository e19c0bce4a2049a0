"""The engines, which run the tasks. Each is a module with `Settings` and `create`."""
