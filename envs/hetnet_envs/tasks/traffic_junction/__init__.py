"""`traffic_junction`."""
