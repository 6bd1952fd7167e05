"""`simple_spread` and `simple_speaker_listener`."""
