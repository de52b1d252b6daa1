"""Matrix products, einsums and convolutions, through one register-tiled kernel."""
