"""`autoscaler advise`: searches by replay for the config with the lowest bill at a given wait."""
