"""The rules, a file per dialect. Importing this package registers them."""
