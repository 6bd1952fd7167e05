"""Compiled kernels, and programs: a function's tensor operations, recorded once and replayed without Python."""

from hetnet.native.library import OFF, Table, call, loaded, serves, using
from hetnet.native.recording import Programs, is_recordable, on_host

__all__ = ["OFF", "Programs", "Table", "call", "is_recordable", "loaded", "on_host", "serves", "using"]
