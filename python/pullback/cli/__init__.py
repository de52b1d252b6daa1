"""The command-line tools: `pullback-opt` and `pullback-run`."""
