"""`--imitate`: an actor that starts as a clone of a controller, or of recorded episodes."""
