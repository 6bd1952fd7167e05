import shlex
import shutil
import sys
from pathlib import Path

import pytest

import hetnet
import hetnet_envs
from hetnet import train
from hetnet.__main__ import dispatch
from hetnet.runs.announcing import Announcer
from hetnet.settings import yaml_files
from hetnet.settings.flags import training_parser
from hetnet.settings.plugins import KINDS
from hetnet.settings.yaml_files import PRESETS, to_yaml
from hetnet.storage.checkpoints import find_checkpoint
from hetnet.storage.folder import read_settings
from hetnet.system import resources
from hetnet.system.commands import run_command
from processes import TINY, run
from toy_envs import Constant


def parse(line):
    return hetnet.Config(**vars(training_parser("").read(shlex.split(line))))


def test_flags_win_over_the_file_which_wins_over_its_preset():
    Path("mine.yaml").write_text("config: pcp\nlrate: 0.1\ngamma: 0.5\nnum_epochs: 3\nenv_args: {dim: 6}\n")
    config = parse(
        "--gamma=0.7 --config mine.yaml --total-steps 1e4 --env_args max_steps=9 --use_binary --residual false"
    )
    assert (config.lrate, config.gamma, config.total_steps, config.use_binary, config.residual) == (
        0.1,
        0.7,
        10_000,
        True,
        False,
    )
    assert config.env_args == {"vision": 0, "dim": 6, "max_steps": 9}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_people_type_it(encoding):
    text = (
        "# für später\r\nlrate: 1e-4\r\nnum_epochs: 1e3\r\nseed: 010\r\nhid-size: '32'\r\nmemory: none\r\nenv_args:\r\n"
    )
    Path("mine.yaml").write_bytes(text.encode(encoding))
    config = hetnet.Config(config="mine.yaml")
    assert (config.lrate, config.num_epochs, config.seed, config.hid_size, config.memory) == (
        1e-4,
        1000,
        10,
        32,
        "none",
    )


@pytest.mark.parametrize(
    ("line", "text", "message"),
    [
        ("--lrat 1", "", "unknown flag --lrat; did you mean --lrate?"),
        ("--config f.yaml", "gama: 1", "unknown setting 'gama'; did you mean gamma?"),
        ("--config f.yaml", "seed: 1\ndim: 4\nseed: 2", "line 3: seed is given twice"),
        ("--config f.yaml", "dim: 4\nenv_args: {dim: 5}", "dim is given twice"),
        ("--config f.yaml", "lrate:0.1", "space after the colon"),
        ("--config f.yaml", "seed: yes", "seed is 'yes'"),
        ("--config f.yaml", "lrate: 0,1", "lrate is '0,1'"),
        ("--config f.yaml", "config: f.yaml", "includes itself"),
        ("--config f.yaml", "a: &a [1, 1]\nenv_args: {b: [*a, *a]}\nc: !!python/name:os.system", "line 3"),
        ("--config f.yaml", "env_args: &a {b: *a}", "limit of 100,000 values"),
        ("--config pcpp", "", "did you mean pcp?"),
        ("--gamma 1.5", "", "gamma is 1.5, but must be a number, at least 0 and at most 1"),
        ("--nprocesses 0", "", "nprocesses is 0, but must be a whole number, at least 1"),
        ("--lrate nan", "", "lrate is 'nan'"),
        ("--algo dqn", "", "algo is 'dqn', but must be ppo, a2c, mappo"),
        ("--model hetnett", "", "did you mean hetnet?"),
        ("--dim 2 --nfriendly_P 3", "", "dim is 2, which gives 4 cells, but 4 agents"),
        ("--nfires 2", "", "unknown predator_capture option 'nfires'"),
        ("--num_envs 2 --nprocesses 3", "", "num_envs is 2, but must be at least 3"),
        ("--lossy_comm", "", "finite range"),
        ("--comm_range percept=2", "", "the classes are perception, action"),
        ("--best_metric entropy", "", "NAME:min or NAME:max"),
        ("--callbacks nowhere:Stop", "", "cannot import nowhere"),
        ("--critic toy_envs:Riddle", "", "must be a subclass of hetnet.Critic"),
        ("--device cuda:63", "", "device is cuda:63"),
        ("--num_envs 1e6 --rollout_steps 1e4", "", "needs about"),
        ("--moving_prey", "", "the prey never moves"),
        ("--plot", "", "tensorboard"),
        ("--hetgat --commnet", "", "more than one model"),
        ("--resume auto", "", "needs a run_dir"),
        ("--resume nowhere", "", "must be a folder that holds a run"),
        ("--load f.yaml", "lrate: 1", "not a hetnet checkpoint"),
        ("--run_dir f.yaml", "", "cannot be written"),
    ],
)
def test_bad_input_gets_one_line_and_status_2_and_makes_nothing(line, text, message, capsys):
    Path("f.yaml").write_text(text)
    with pytest.raises(SystemExit) as exit:
        run_command(train.main, shlex.split(line))
    [said] = capsys.readouterr().err.splitlines()
    assert exit.value.code == 2 and message in said and list(Path().iterdir()) == [Path("f.yaml")]


@pytest.mark.parametrize("command", ["train", "evaluate", "sweep", "report"])
def test_help_does_not_load_torch(command):
    result = run("-X", "importtime", "-m", f"hetnet.{command}", "--help")
    assert result.returncode == 0 and f"hetnet {command}" in result.stdout and " torch\n" not in result.stderr


@pytest.mark.parametrize("env_name", ["predator_capture", "mpe2.simple_spread_v4", "vmas/simple_spread"])
def test_every_method_has_the_same_rounds_unless_a_reference_flag_names_it(env_name):
    assert {parse(f"--env_name {env_name} --model {model}").comm_passes for model in KINDS["model"].built_in} == {2}
    lines = ("--commnet", "--ic3net", "--hetgat", "--ic3net --comm_passes 3", "--commnet --config paper")
    assert [parse(f"--env_name {env_name} {line}").comm_passes for line in lines] == [1, 1, 2, 3, 3]
    assert parse("--ic3net").replace(seed=1).comm_passes == 1


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((text, text) for text in ("NO", "no", "On", "y", "007", "01.5", "1_2", "12:30", "2026-01-02", "0x1F", "=")),
        *(("false", False), ("True", True), ("0", 0), ("0.5", 0.5), ("1e3", 1000), ("10_000", 10_000), ("'7'", "7")),
        ("[NO, 007, 7]", ["NO", "007", 7]),
    ],
)
def test_text_stays_text_on_the_command_line_in_files_and_when_saved(typed, meant):
    Path("typed.yaml").write_text(f"env_name: a:b\nenv_args:\n  x: {typed}")
    configs = [parse(f"--env_name a:b --env_args {shlex.quote(f'x={typed}')}"), parse("--config typed.yaml")]
    Path("saved.yaml").write_text(to_yaml(configs[0].saved()))
    for config in (*configs, parse("--config saved.yaml")):
        assert repr(config.env_args["x"]) == repr(meant)


def test_a_word_is_a_truth_value_or_a_number_where_one_is_needed(caplog):
    def factory(terminate=True, level: int = 0, country="SE", **others):
        made.append((terminate, level, country, others))
        return Constant()

    made, config = [], parse("--residual no --seed 007 --hetgat yes")
    assert (config.residual, config.seed, config.algo) == (False, 7, "a2c")
    hetnet.check_env(factory, 1, env_args={"terminate": "no", "level": "007", "country": "no", "lights": "off"})
    assert made[0] == (False, 7, "no", {"lights": "off"}) and "lights is the text 'off'" in caplog.text


def test_no_stays_false_for_a_packages_environment():
    lake = hetnet_envs.make("FrozenLake-v1", options=parse("--env_name a:b --env_args is_slippery=No").env_args)
    assert len(lake.envs[0].unwrapped.P[0][0]) == 1  # the outcomes of one action
    team = hetnet.check_env("mpe2.simple_spread_v4", 1, env_args={"continuous_actions": "off"})
    assert team.classes[0].action_space.n == 5


def test_a_run_reads_its_own_settings_at_any_size(monkeypatch):
    monkeypatch.setattr(yaml_files, "MAX_VALUES", 1000)
    monkeypatch.setattr(yaml_files, "MAX_FILE_BYTES", 10_000)
    options = {"map": list(range(10**6, 10**6 + 1100))}  # past both limits
    run = hetnet.fit(env=lambda map: Constant(), **TINY, total_steps=1, env_args=options)
    assert read_settings(run.dir)["env_args"] == options


@pytest.mark.sampled(1)
@pytest.mark.parametrize("name", ["-x", "auto", "~x", "it's $HOME"])
def test_every_printed_command_can_be_pasted(name, capsys):
    hetnet.fit(**TINY | {"eval_episodes": 1}, run_dir=Path.cwd() / "first", max_minutes=1e-9, total_steps=64)
    Path("first").rename(name)
    Announcer(hetnet.Config(), Path(name)).end([], finished=False)
    view, *commands = (shlex.split(line.rpartition(": ")[2]) for line in capsys.readouterr().out.splitlines()[-3:])
    assert shutil.which(view[0]) and Path(view[2]).samefile(name) and not view[2].startswith(("-", "~"))
    for program, _, module, *words in commands:
        assert Path(shutil.which(program)).parent == Path(sys.executable).parent
        assert dispatch([module.removeprefix("hetnet."), *words, "--eval_max_steps", "2"]) == 0
    assert find_checkpoint(Path.cwd() / name).training["steps"] == 64


def test_more_reference_flags():
    config = parse("--commnet --gamma 0.5 --comm_range_P 2 --comm_range_A -1 --use_cuda --seed -1")
    assert (config.mean_ratio, config.gamma, config.device) == (1, 0.5, "cuda")
    assert config.comm_range == {"perception": 2, "action": -1} and config.replace(gamma=1).seed == config.seed >= 0


@pytest.mark.parametrize("preset", sorted(path.stem for path in PRESETS.glob("*.yaml")))
@pytest.mark.sampled(8)
def test_every_preset_trains_and_its_saved_settings_repeat_it(preset):
    first = hetnet.fit(hetnet.Config(config=preset, **TINY, total_steps=32))
    assert hetnet.Config(config=first.dir / "config.yaml").saved() == first.config.saved()


def test_options_for_a_factory_need_no_env_name():
    run = hetnet.fit(hetnet.Config(**TINY, total_steps=64, env_args={"terminate": True}), env=Constant)
    assert run.config.env_args == {"terminate": True} and run.config.normalize_observations


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("3:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "100000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 6),
    ],
)
def test_the_default_workers_respect_affinity_and_quotas(membership, files, expected, tmp_path, monkeypatch):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources.os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    assert hetnet.Config().nprocesses == expected
