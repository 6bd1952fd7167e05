"""IPPO on simple_spread, here and in JAX on JaxMARL's environment, in turns on one core.

JaxMARL's package has no training scripts, so this is IPPO in the form of its baselines: whole batches under one `jit`.

    python -m venv /tmp/jax && /tmp/jax/bin/pip install jaxmarl
    python benchmarks/peer_jaxmarl.py /tmp/jax/bin/python
"""

import os
import subprocess
import sys
import time
from functools import partial

SIZES = [(512, 16), (16, 128)]
EPOCHS, MINIBATCHES, BATCHES = 4, 4, 10
GAMMA, LAMBDA, CLIP = 0.99, 0.95, 0.2


def serve_jax(num_envs: int, steps: int) -> None:
    """For each line of input, trains for some batches and prints the steps a second and the mean reward."""
    import jax
    import jax.numpy as jnp
    import jaxmarl
    import optax
    from flax import linen

    env = jaxmarl.make("MPE_simple_spread_v3")

    def mlp(outputs):
        return linen.Sequential([linen.Dense(64), jnp.tanh, linen.Dense(64), jnp.tanh, linen.Dense(outputs)])

    actor, critic = mlp(env.action_space(env.agents[0]).n), mlp(1)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(1e-3))

    def rows(by_agent):
        return jnp.concatenate([by_agent[agent] for agent in env.agents])

    def outputs(params, seen):
        return jax.nn.log_softmax(actor.apply(params[0], seen)), critic.apply(params[1], seen)[:, 0]

    def chosen(log_probs, action):
        return jnp.take_along_axis(log_probs, action[:, None], 1)[:, 0]

    def play(params, carry, key):
        (seen, world), (for_actions, for_env) = carry, jax.random.split(key)
        log_probs, value = outputs(params, seen)
        action = jax.random.categorical(for_actions, log_probs)
        actions = dict(zip(env.agents, action.reshape(-1, num_envs), strict=True))
        after, world, reward, done, _ = jax.vmap(env.step)(jax.random.split(for_env, num_envs), world, actions)
        return (rows(after), world), (seen, action, chosen(log_probs, action), value, rows(reward), rows(done))

    def look_back(carry, step):
        (advantage, next_value), (value, reward, done) = carry, step
        advantage = reward + GAMMA * ~done * (next_value + LAMBDA * advantage) - value
        return (advantage, value), advantage

    def loss(params, seen, action, old_log_prob, advantage, target):
        log_probs, value = outputs(params, seen)
        ratio = jnp.exp(chosen(log_probs, action) - old_log_prob)
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        gain = jnp.minimum(ratio * advantage, ratio.clip(1 - CLIP, 1 + CLIP) * advantage)
        entropy = -(jnp.exp(log_probs) * log_probs).sum(1)
        return (0.25 * (value - target) ** 2 - gain - 0.01 * entropy).mean()

    def update(learner, minibatch):
        params, state = learner
        change, state = optimizer.update(jax.grad(loss)(params, *minibatch), state)
        return (optax.apply_updates(params, change), state), None

    def epoch(batch, learner, key):
        order = jax.random.permutation(key, len(batch[0])).reshape(MINIBATCHES, -1)
        return jax.lax.scan(update, learner, [array[order] for array in batch])

    def train_batch(carry, key):
        (learner, situation), keys = carry, jax.random.split(key, steps + EPOCHS)
        situation, played = jax.lax.scan(partial(play, learner[0]), situation, keys[:steps])
        seen, action, log_prob, value, reward, done = played
        last = outputs(learner[0], situation[0])[1]
        _, advantage = jax.lax.scan(look_back, (0 * last, last), (value, reward, done), reverse=True)
        batch = [
            array.reshape(-1, *array.shape[2:]) for array in (seen, action, log_prob, advantage, advantage + value)
        ]
        learner, _ = jax.lax.scan(partial(epoch, batch), learner, keys[steps:])
        return (learner, situation), reward.mean()

    train = jax.jit(lambda carry, key: jax.lax.scan(train_batch, carry, jax.random.split(key, BATCHES)))
    seen, world = jax.vmap(env.reset)(jax.random.split(jax.random.key(0), num_envs))
    params = actor.init(jax.random.key(1), rows(seen)), critic.init(jax.random.key(2), rows(seen))
    carry = (params, optimizer.init(params)), (rows(seen), world)
    for turn, _ in enumerate(sys.stdin):
        began = time.perf_counter()
        carry, rewards = jax.block_until_ready(train(carry, jax.random.key(3 + turn)))
        print("metrics", BATCHES * num_envs * steps / (time.perf_counter() - began), rewards.mean(), flush=True)


def compare(python: str, num_envs: int, steps: int) -> None:
    from measuring import alternate, speed_of, training
    from rate import IPPO

    pipes, rewards = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}, []
    with (
        subprocess.Popen([python, __file__, str(num_envs), str(steps)], **pipes) as peer,
        training(**IPPO, num_envs=num_envs, rollout_steps=steps) as trainer,
    ):

        def peers_speed() -> float:
            print(file=peer.stdin, flush=True)
            speed, reward = next(line for line in peer.stdout if line.startswith("metrics")).split()[1:]
            rewards.append(float(reward))
            return float(speed)

        peers_speed(), peers_speed()  # it compiles
        theirs, ours = alternate({"peer": peers_speed, "own": partial(speed_of, trainer, 2)}, 7).values()
    print(f"{num_envs} x {steps}: JAX {theirs:,.0f} steps/s, hetnet {ours:,.0f}, {ours / theirs:.2f} times")
    print(f"  meanwhile the peer's mean reward went from {rewards[0]:.2f} to {rewards[-1]:.2f}")


if __name__ == "__main__":
    if sys.argv[1].isdigit():
        serve_jax(*map(int, sys.argv[1:]))
    else:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # the peer inherits it
        for size in SIZES:
            compare(sys.argv[1], *size)
