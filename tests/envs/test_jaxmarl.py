"""JaxMARL's environments through the adapter, beside the package's own `step` on the same keys and actions."""

from collections import Counter

import numpy as np
import pytest
import torch

import hetnet
import hetnet_envs
from hetnet.rollouts.opponents.players import RandomPlayer
from processes import TINY

slow = pytest.mark.slow


def play_beside(name, options, steps, envs=3):
    """Asserts that all agrees, and counts what happened."""
    from hetnet_envs.adapters.jaxmarl_games import jax

    ours = hetnet_envs.make(f"jaxmarl/{name}", envs, options=options)
    ours.wants_state, theirs, team, counts = True, ours.compiled.env, ours.team, Counter()
    step, split = jax.jit(jax.vmap(theirs.step)), jax.vmap(jax.random.split, out_axes=1)
    keys, first = split(np.stack([jax.random.PRNGKey(5 + index) for index in range(envs)]))
    (seen, state), observation = jax.vmap(theirs.reset)(first), ours.reset(5)
    player = RandomPlayer(team, team, torch.device("cpu"))
    ask = "get_legal_moves" if name == "hanabi" else "get_avail_actions"
    masks_of = jax.jit(jax.vmap(getattr(theirs, ask))) if name.startswith(("hanabi", "smax")) else None
    for _ in range(steps):
        masks, actions = masks_of and masks_of(state), player.act(observation)
        for agent, (kind, place) in team.homes.items():
            assert observation.features[kind][:, place].numpy() == pytest.approx(
                np.array(seen[agent]).reshape(envs, -1), abs=1e-4
            )
            assert not masks or np.array_equal(observation.action_masks[kind][:, place], masks[agent])
        assert "world_state" not in seen or np.allclose(observation.state, seen["world_state"], atol=1e-4)
        chosen = {agent: actions[kind][:, place, 0].int().numpy() for agent, (kind, place) in team.homes.items()}
        keys, used = split(keys)
        (seen, state, rewards, dones, infos), result = step(used, state, chosen), ours.step(actions)
        done, observation = np.array(dones["__all__"]), result.observation
        assert result.reward.numpy() == pytest.approx(np.stack([rewards[agent] for agent in team.agents], 1), abs=1e-5)
        assert np.array_equal(result.done, done) and np.array_equal(observation.new_life[:, 0], done)
        assert np.array_equal((result.terminated ^ result.truncated).all(1), done)
        if "shaped_reward" in infos:
            assert np.array_equal(result.shaping, np.stack([infos["shaped_reward"][agent] for agent in team.agents], 1))
            counts["shaped"] += int(result.shaping.count_nonzero())
        if observation.hears is not None:
            dead = np.stack([dones[agent] for agent in team.agents], 1) & ~done[:, None]
            assert np.array_equal(~observation.hears.any(1), dead)
            counts["dead"] += dead.sum()
            assert np.array_equal(result.success & result.done, result.reward[:, 0] >= 1)
        counts.update(terminated=int(result.terminated[:, 0].sum()), truncated=int(result.truncated[:, 0].sum()))
    return +counts


@pytest.mark.parametrize(
    ("name", "options", "steps", "happens"),
    [
        ("MPE_simple_speaker_listener_v4", {}, 60, {"truncated"}),
        pytest.param("overcooked/coord_ring", {"max_steps": 200}, 450, {"truncated", "shaped"}, marks=slow),
        pytest.param("overcooked_v2/cramped_room", {"max_steps": 200}, 450, {"truncated", "shaped"}, marks=slow),
        pytest.param("hanabi", {}, 100, {"terminated"}, marks=slow),
        pytest.param("smax/3m", {"max_steps": 14}, 120, {"terminated", "truncated", "dead"}, marks=slow),
    ],
)
def test_it_equals_the_package(name, options, steps, happens):
    assert set(play_beside(name, options, steps)) == happens


@slow
@pytest.mark.parametrize("name", ["MPE_simple_speaker_listener_v4", "smax/3m", "hanabi", "overcooked", "overcooked_v2"])
def test_it_trains_evaluates_and_resumes_exactly(name):
    class Stop(hetnet.Callback):
        def on_epoch(self, run, line):
            if line["epoch"] == 2:
                run.stop()

    settings = TINY | {"env_name": f"jaxmarl/{name}", "total_steps": 256}
    whole = hetnet.fit(**settings)
    hetnet.fit(**settings, callbacks=[Stop], run_dir="halves")
    halves = hetnet.fit(resume="halves", callbacks=[Stop])
    assert halves.metrics[-1]["value_loss"] == whole.metrics[-1]["value_loss"]
    assert hetnet.evaluate_policy(hetnet.load_policy("halves"), 2)["episodes"] == 2
    assert (whole.config.model == "independent") == (name == "hanabi")


@pytest.mark.slow
def test_a_wrong_name_gets_the_nearest():
    with pytest.raises(hetnet.BadInputError, match="did you mean 3s5z"):
        hetnet.check_env("jaxmarl/smax/3s5x")
