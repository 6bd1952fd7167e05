env_name: predator_capture
vision: 0
