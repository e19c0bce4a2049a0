"""Where nodes come from. Each provider is a module with `Settings` and `create`."""
