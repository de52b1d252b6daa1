"""SciPy, unedited. Each module has the name of the package that it traces, and loads with it."""
