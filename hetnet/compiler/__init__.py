"""Records a function's tensor operations once, as a program, and then runs the program with no Python."""

from hetnet.compiler.tracer import Programs, is_built_in, is_recordable, is_tracing, on_host
