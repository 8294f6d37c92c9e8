"""What an operator can ask of a host, and the two transports: a Unix socket and the bus."""
