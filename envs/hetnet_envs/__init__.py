"""The batched team interface, the built-in tasks, and adapters for outside environments."""

import lazy_loader

# Each name in __init__.pyi is imported on first use, so that `--help` never loads torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
