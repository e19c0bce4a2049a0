"""Who runs the tasks. Each engine is a module with `Settings` and `create`."""
