"""Preset settings files, installed as `hetnet.presets`."""
