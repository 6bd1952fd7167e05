import pytest

from hetnet.distributed import launching


@pytest.fixture(scope="module")
def fast_worker_starts():
    """A fork server that has imported torch._dynamo, which torch's own optimizers would import anew in each worker."""
    start_helper = launching.start_helper

    def start_with_dynamo(arguments, **options):
        script = arguments.index("-c") + 1
        arguments[script] = f"import torch._dynamo; {arguments[script]}"
        return start_helper(arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launching, "start_helper", start_with_dynamo)
        patch.setattr(launching, "_server", None)
        yield
        launching.fork_server().kill()
