"""The providers, which launch and terminate nodes. Each is a module with `Settings` and `create`."""
