"""Reading and building IR. Nothing here knows about derivatives."""
