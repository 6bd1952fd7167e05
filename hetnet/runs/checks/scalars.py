"""A named scalar that nothing reads would change nothing, in silence."""

import logging
from collections.abc import Collection, Iterable

from hetnet.settings.config import Config
from hetnet.settings.plugins import users_own
from hetnet.system.errors import BadInputError
from hetnet_envs.support.errors import suggest

_READ_BY_THE_OPTIMIZER = ("lrate", "max_grad_norm")


def unread_scalars(names: Iterable[str], read: Collection[str]) -> dict[str, str]:
    """A complaint for each of the names that is not among those that were `read`."""
    read = sorted({*read, *_READ_BY_THE_OPTIMIZER})
    listing = f"; it reads {', '.join(read)}"
    return {
        name: f"{name}, which nothing has read{suggest(name, read) or listing}" for name in names if name not in read
    }


def require_schedule_is_read(config: Config, read: Collection[str]) -> None:
    """Call after a trial batch. A user's class may read a name only later in the run, so that gets a warning."""
    for name, complaint in unread_scalars(config.schedule, read).items():
        if name in Config.model_fields or suggest(name, read) or not users_own(config):
            raise BadInputError(f"schedule names {complaint}")
        logging.getLogger("hetnet").warning("warning: schedule names %s", complaint)
