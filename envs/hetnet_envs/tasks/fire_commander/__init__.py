"""`fire_commander`."""
