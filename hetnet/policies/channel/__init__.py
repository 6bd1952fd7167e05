"""What lies between one agent's `emit` and another's `absorb`: messages, links, noise and their accounts."""
