"""`Lineup`: the code that a run's settings name beside its networks, and whether it may be imported."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hetnet.networks.actor import ActorParts
from hetnet.rollouts.scripts import ActionFilter, Script
from hetnet.settings.scenario import SCRIPTED, is_script, player_name
from hetnet.system.errors import BadInputError
from hetnet_envs.support.importing import import_object
from hetnet_envs.team import Team

# By setting and side. A partner has its name in the place of a side, and the other settings have "".
Scripts = Mapping[tuple[str, str], Script | str]
NO_SCRIPTS: Scripts = {}


class Lineup(NamedTuple):
    parts: ActorParts  # the run's own classes, which another run may use too
    scripts: Scripts  # those that the user has given, so they may be imported
    trust_code: bool = False

    def find(self, name: str, setting: str, side: str = "") -> Script | str | None:
        """The script, if the user has given it for this setting or another, or trusts all."""
        own = self.scripts.get((setting, side))
        alike = [script for script in self.scripts.values() if player_name(script) == name]
        objects = filter(callable, [own, *alike])  # they come first, since their names may not be importable
        return next(objects, own or (name if alike or self.trust_code else None))

    def script(self, name: str, setting: str, side: str = "") -> Script:
        if (script := self.find(name, setting, side)) is None:
            role = "as an opponent" if setting == "opponents" else f"for {setting}"
            raise BadInputError(
                f"the run names {name} {role}, and importing that runs its code; name it again with --{setting} "
                f"({setting}= in Python), or pass --trust_code"
            )
        return import_object(script) if isinstance(script, str) else script

    def action_filter(self, name: str | None, team: Team, whose: str = "") -> ActionFilter | None:
        """`whose` is the path of the run that names it, if that is another than the one at hand."""
        if not name:
            return None
        return ActionFilter(team, f"the action filter {name}", self.script(name, "action_filter", whose))

    def with_given(self, settings: Mapping[str, Any]) -> "Lineup":
        return self._replace(scripts={**self.scripts, **given_scripts(settings)})


def given_scripts(settings: Mapping[str, Any], importing: bool = True) -> Scripts:
    """The scripts among the settings that a user has given.

    Workers cannot import one from the user's program, so `importing` gives the object itself for such a name.
    """
    named = {("opponents", side): player for side, player in (settings.get("opponents") or {}).items()}
    partners = settings.get("partners") or []
    named |= {
        ("partners", player_name(who)): who for who in (partners if isinstance(partners, list | tuple) else [partners])
    }
    named |= {(setting, ""): settings.get(setting) for setting in SCRIPTED}
    scripts = {role: script for role, script in named.items() if callable(script) or is_script(str(script))}
    in_program = {role: name for role, name in scripts.items() if str(name).startswith("__main__:")}
    return scripts | {role: import_object(name) for role, name in in_program.items() if importing}
