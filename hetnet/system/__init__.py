"""The machine and the process: devices, resources, seeds, errors and exit statuses."""
