"""The real loop and planner on a virtual clock, with a simulated cloud and engine behind the ports."""
