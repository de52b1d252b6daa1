"""The reverse, forward and batch engines, and the registry through which they find rules."""
