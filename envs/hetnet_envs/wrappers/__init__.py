"""Built-in tasks behind other libraries' interfaces."""
