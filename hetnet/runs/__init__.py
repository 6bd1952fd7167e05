"""The run folder: checkpoints, metrics, TensorBoard, and what the terminal shows."""
