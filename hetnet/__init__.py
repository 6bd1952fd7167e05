"""Train teams of unlike agents to cooperate and communicate."""

import lazy_loader

# Each name in __init__.pyi is imported on first use, so that `--help` never loads torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
