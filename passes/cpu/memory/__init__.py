"""From tensors to buffers, and from buffers to the memory that holds them."""
