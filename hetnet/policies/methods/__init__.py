"""The built-in communication methods, one file each."""

from hetnet.policies.method import Method
from hetnet.policies.methods.commnet import CommNet, IC3Net
from hetnet.policies.methods.hetnet import HetNet
from hetnet.policies.methods.magic import MAGIC
from hetnet.policies.methods.tarmac import TarMAC
from hetnet.system.errors import BadInputError
from hetnet_envs.support.importing import import_object

METHODS: dict[str, type[Method]] = {
    "hetnet": HetNet,
    "commnet": CommNet,
    "ic3net": IC3Net,
    "tarmac": TarMAC,
    "magic": MAGIC,
    "independent": Method,
}


def find_method(model: str | type[Method], trust_code: bool = True) -> type[Method]:
    """The class behind a built-in name or `module:Class`. The latter is imported only with `trust_code`."""
    if isinstance(model, str) and model not in METHODS and not trust_code:
        raise BadInputError(
            f"the model is {model}, and importing that runs its code; name it again with --model "
            "(model= in Python), or pass --trust_code"
        )
    found = (METHODS.get(model) or import_object(model)) if isinstance(model, str) else model
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise BadInputError(f"model is {model!r}, but must be a subclass of hetnet.Method")
    return found
