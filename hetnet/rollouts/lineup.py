"""`Lineup`: the code that a run's settings name beside its networks, and whether it may be imported."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hetnet.networks.actor import ActorParts
from hetnet.rollouts.scripts import Script
from hetnet.settings.scenario import SCRIPTED, is_script, player_name
from hetnet.system.errors import BadInputError
from hetnet_envs.support.importing import import_object

Scripts = Mapping[
    tuple[str, str], Script | str
]  # by setting and side; a partner has its name there, and a baseline nothing
NO_SCRIPTS: Scripts = {}


class Lineup(NamedTuple):
    parts: ActorParts  # the run's own classes, which another run may use too
    scripts: Scripts  # those that the user has given, so they may be imported
    trust_code: bool = False

    def trusts(self, setting: str, side: str = "") -> bool:
        return self.trust_code or (setting, side) in self.scripts

    def script(self, name: str, setting: str, side: str = "") -> Script:
        if not self.trusts(setting, side):
            raise BadInputError(
                f"the run names {name} {'as an opponent' if setting == 'opponents' else f'for {setting}'}, and "
                "importing that runs its "
                f"code; name it again with --{setting} ({setting}= in Python), or pass --trust_code"
            )
        script = self.scripts.get((setting, side), name)
        return import_object(script) if isinstance(script, str) else script

    def with_given(self, settings: Mapping[str, Any]) -> "Lineup":
        return self._replace(scripts={**self.scripts, **given_scripts(settings)})


def given_scripts(settings: Mapping[str, Any], importing: bool = True) -> Scripts:
    """The scripts among the settings that a user has given.

    Workers cannot import one from the user's program, so `importing` gives the object itself for such a name.
    """
    settings = {"baseline": settings.get("imitate"), **settings}
    named = {("opponents", side): player for side, player in (settings.get("opponents") or {}).items()}
    partners = settings.get("partners") or []
    named |= {
        ("partners", player_name(who)): who for who in (partners if isinstance(partners, list | tuple) else [partners])
    }
    named |= {(setting, ""): settings.get(setting) for setting in SCRIPTED}
    scripts = {role: script for role, script in named.items() if callable(script) or is_script(str(script))}
    in_program = {role: name for role, name in scripts.items() if str(name).startswith("__main__:")}
    return scripts | {role: import_object(name) for role, name in in_program.items() if importing}
