"""The one flat set of settings: declared, layered, and read from YAML and flags. Nothing here loads torch."""
