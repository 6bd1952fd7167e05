"""Write settings.md from the settings' declarations."""

from pathlib import Path

from hetnet.settings import defaults, groups
from hetnet.settings.flags import choices_of
from hetnet_envs.support.declared import Declared
from hetnet_envs.support.errors import allowed_range
from hetnet_envs.tasks import TASK_OPTIONS

INTRODUCTION = """\
# Settings

Change a setting with a flag, a line in a YAML file, or a keyword in Python. It has the same name in all three,
and in sweeps:

```sh
python -m hetnet.train --config pcp --hid_size 128
```

Flags override `--config`, which names a YAML file or a [preset](tasks.md#presets), and that overrides the defaults.
A file may start from another with `config: pcp`. A switch such as `--use_binary` also takes `false`. In Python,
`config.replace(lrate=1e-3)` gives a changed copy of a `hetnet.Config`.

`num_envs` and `total_steps` are totals over all workers, so more workers run the same experiment, faster while
there are free cores.

The next tables give each setting's plain default. [PPO, the default algorithm, changes some](#defaults-of-ppo).
"""

PPO = """\
PPO is the default algorithm, so **these are what a run with no flags gets**. They override all the tables above, and
hold for MAPPO, IPPO, HAPPO and your subclasses too, but not under an asynchronous `--strategy`.
[Algorithms](algorithms.md#learning-with-no-tuning) gives the reasons, and says how they follow your flags."""

ALGORITHMS = """\
Choosing an algorithm changes these defaults. They override the tables above, and a preset that was tuned for another
algorithm. Q-learning uses a replay buffer on PettingZoo and Gymnasium environments, and fresh rollouts elsewhere,
unless you set `replay_steps`."""


def table(declared: type[Declared]) -> list[str]:
    rows = ["| Name | Default | Allowed | Meaning |", "|---|---|---|---|"]
    for name, field in declared.model_fields.items():
        default = "" if field.default in (None, {}, []) else str(field.default).lower()
        rows.append(
            f"| `{name}` | {default} | {', '.join(choices_of(field)) or allowed_range(field)} | {field.description} |"
        )
    return [*rows, ""]


def side_by_side(columns: dict[str, dict[str, object]]) -> list[str]:
    rows = [["Name", *columns], ["---"] * (len(columns) + 1)]
    for name in dict.fromkeys(name for column in columns.values() for name in column):
        rows.append([f"`{name}`", *(str(column.get(name, "")).lower() for column in columns.values())])
    return [f"| {' | '.join(row)} |" for row in rows]


def page() -> str:
    lines = [INTRODUCTION]
    for group in groups.GROUPS:
        lines += [f"## {group.__doc__}", "", *table(group)]
    lines += ["## Defaults for outside environments", "", "These override the tables above.", ""]
    outside = {"PettingZoo and Gymnasium": defaults.OUTSIDE_DEFAULTS, "VMAS": defaults.VMAS_DEFAULTS}
    lines += side_by_side(outside | {"JaxMARL": defaults.VMAS_DEFAULTS | defaults.JAXMARL_DEFAULTS})
    lines += ["", "## Defaults of PPO", "", PPO, ""]
    lines += side_by_side(
        {
            "Everywhere": defaults.PPO_DEFAULTS,
            "Built-in tasks": defaults.PPO_ON_BUILT_IN_TASKS,
            "Outside environments, except VMAS and JaxMARL": defaults.PPO_ON_COSTLY_STEPS,
        }
    )
    lines += ["", "## Defaults of the algorithms", "", ALGORITHMS, ""]
    by_algorithm = {f"`{name}`": defaults.BY_ALGORITHM[name].fresh for name in ("mappo", "ippo", "happo")}
    lines += [*side_by_side(by_algorithm), ""]
    lines += side_by_side(
        {
            "`iql`, `vdn`, `qmix` on fresh rollouts": defaults.Q_ON_FRESH_ROLLOUTS,
            "The same with a replay buffer": defaults.Q_ON_REPLAY,
            "`qmix` with `--model independent`": defaults.PUBLISHED_QMIX,
            "`masac`, `isac`, `maddpg`, `iddpg`": defaults.FOR_BOX_ACTIONS,
        }
    )
    lines += ["", "## Options of the built-in tasks", "", "`--dim 5` is short for `--env_args dim=5`.", ""]
    for task, options in TASK_OPTIONS.items():
        lines += [f"### `{task}`", "", *table(options)]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page())
