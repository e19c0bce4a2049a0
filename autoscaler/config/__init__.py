"""Reading users' files: the config and the demand file."""
