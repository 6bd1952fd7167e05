"""Communication methods, and the transport, links and radio that carry their messages."""
