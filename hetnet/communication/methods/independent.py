"""The baseline that sends nothing."""

from hetnet.communication.methods.method import Method
from hetnet.settings.groups import ModelSettings


class Independent(Method):
    """Each class's recurrent cell, and no rounds of messages."""

    @classmethod
    def pair_size(cls, settings: ModelSettings) -> int:
        return 0
