"""Write settings.md from the settings' declarations."""

from pathlib import Path

from hetnet.settings import groups
from hetnet.settings.flags import choices_of
from hetnet_envs.support.declared import Declared
from hetnet_envs.support.errors import allowed_range
from hetnet_envs.tasks import TASK_OPTIONS

INTRODUCTION = """\
# Settings

A name is at once a flag (`--hid_size` or `--hid-size`), a YAML key, a `hetnet.Config` keyword and a sweep key.
Later wins: defaults, `--config` (a YAML file or a preset), flags. A file may start from another with `config: pcp`.
A switch such as `--use_binary` also takes `false`. `config.replace(lrate=1e-3)` gives a changed copy.

`num_envs` and `total_steps` count the whole run, so more workers make the same experiment faster.
"""


def table(declared: type[Declared]) -> list[str]:
    rows = ["| Name | Default | Allowed | Meaning |", "|---|---|---|---|"]
    for name, field in declared.model_fields.items():
        default = "" if field.default in (None, {}, []) else str(field.default).lower()
        rows.append(
            f"| `{name}` | {default} | {', '.join(choices_of(field)) or allowed_range(field)} | {field.description} |"
        )
    return [*rows, ""]


def page() -> str:
    lines = [INTRODUCTION]
    for group in groups.GROUPS:
        lines += [f"## {group.__doc__}", "", *table(group)]
    lines += ["## Defaults for outside environments", "", "| Name | PettingZoo and Gymnasium | VMAS |", "|---|---|---|"]
    for name, value in groups.VMAS_DEFAULTS.items():
        lines.append(f"| `{name}` | {str(groups.OUTSIDE_DEFAULTS[name]).lower()} | {str(value).lower()} |")
    lines += ["", "## Options of the built-in tasks", "", "`--dim 5` is short for `--env_args dim=5`.", ""]
    for task, options in TASK_OPTIONS.items():
        lines += [f"### `{task}`", "", *table(options)]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page())
