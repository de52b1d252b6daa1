"""What compiled code and its caller agree on."""
