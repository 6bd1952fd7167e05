"""What runs on a robot. These modules import only NumPy and each other: an export joins them as `hetnet_agent.py`."""
