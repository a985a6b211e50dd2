"""Recurrent PPO on a CartPole whose velocities are hidden, so that the agent has to remember.

The agent is written the usual way, with `nn.scan` around a reset and `nn.GRUCell`. The decorator on
`iterate` is all that jaxrnn needs.
"""

import argparse
import functools
import timeit
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from tqdm import trange

import jaxrnn

ENVIRONMENTS = 64
STEPS = 128
"""That each environment takes between two rounds of learning."""
EPOCHS = 4
MINIBATCHES = 4
UNITS = 64
LONGEST_EPISODE = 500
DISCOUNT, TRACE_DECAY, CLIP = 0.99, 0.95, 0.2


class CartPole(NamedTuple):
    """The problem of Barto, Sutton and Anderson (1983), for a batch of carts."""

    state: jax.Array
    """Position, angle, and their velocities."""
    age: jax.Array

    @classmethod
    def new(cls, key: jax.Array) -> "CartPole":
        state = jax.random.uniform(key, (ENVIRONMENTS, 4), minval=-0.05, maxval=0.05)
        return cls(state, jnp.zeros(ENVIRONMENTS, jnp.int32))

    def observe(self) -> jax.Array:
        return self.state[:, :2] * jnp.array([[2.0, 20.0]])

    def push(self, action: jax.Array, key: jax.Array) -> tuple["CartPole", jax.Array]:
        """One step of 20 ms. A cart whose episode ends starts a new one, and is marked as done."""
        _, angle, speed, spin = self.state.T
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        force = (jnp.where(action == 1, 10.0, -10.0) + 0.05 * spin**2 * sin) / 1.1
        turning = (9.8 * sin - cos * force) / (2 / 3 - 0.05 * cos**2 / 1.1)
        change = jnp.stack([speed, spin, force - 0.05 * turning * cos / 1.1, turning], 1)
        state, age = self.state + 0.02 * change, self.age + 1
        done = (abs(state[:, 0]) > 2.4) | (abs(state[:, 1]) > 0.21) | (age >= LONGEST_EPISODE)
        state = jnp.where(done[:, None], self.new(key).state, state)
        return CartPole(state, jnp.where(done, 0, age)), done


class Memory(nn.Module):
    @functools.partial(nn.scan, variable_broadcast="params", split_rngs={"params": False})
    @nn.compact
    def __call__(self, h: jax.Array, inputs: tuple[jax.Array, jax.Array]) -> Any:
        x, is_first = inputs
        return nn.GRUCell(UNITS)(jnp.where(is_first[:, None], jnp.zeros_like(h), h), x)


class Agent(nn.Module):
    """From observations [T, N, 2] to the actions' log-probabilities and the values."""

    @nn.compact
    def __call__(self, h: jax.Array, observations: jax.Array, is_first: jax.Array) -> Any:
        h, y = Memory()(h, (nn.relu(nn.Dense(UNITS)(observations)), is_first))
        logits = nn.Dense(2, kernel_init=nn.initializers.normal(0.01))(y)
        return h, nn.log_softmax(logits), nn.Dense(1)(y)[..., 0]


class Actors(NamedTuple):
    carts: CartPole
    h: jax.Array
    is_first: jax.Array


class Rollout(NamedTuple):
    """Each is [T, N, ...]."""

    observations: jax.Array
    is_first: jax.Array
    actions: jax.Array
    log_probabilities: jax.Array
    values: jax.Array
    done: jax.Array
    ages: jax.Array


class Learner(NamedTuple):
    params: Any
    optimizer: Any


OPTIMIZER = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(2e-3))


def run_agent(params: Any, *inputs: jax.Array) -> Any:
    return Agent().apply(params, *inputs)


def chosen(log_probabilities: jax.Array, actions: jax.Array) -> jax.Array:
    return jnp.take_along_axis(log_probabilities, actions[..., None], -1)[..., 0]


def act(params: Any, actors: Actors, key: jax.Array) -> tuple[Actors, Rollout]:
    (carts, h, is_first), (choice, chance) = actors, jax.random.split(key)
    h, policy, values = run_agent(params, h, carts.observe()[None], is_first[None])
    actions = jax.random.categorical(choice, policy[0])
    moved, done = carts.push(actions, chance)
    choices = actions, chosen(policy[0], actions), values[0]
    return Actors(moved, h, done), Rollout(carts.observe(), is_first, *choices, done, carts.age + 1)


def advantages(rollout: Rollout, last_values: jax.Array) -> jax.Array:
    """Generalised advantage estimation. Each step earns 1 - DISCOUNT, so values stay under 1."""

    def step(later: tuple[jax.Array, jax.Array], now: Rollout) -> Any:
        discount = jnp.where(now.done, 0, DISCOUNT)
        error = (1 - DISCOUNT) + discount * later[1] - now.values
        advantage = error + discount * TRACE_DECAY * later[0]
        return (advantage, now.values), advantage

    return jax.lax.scan(step, (jnp.zeros_like(last_values), last_values), rollout, reverse=True)[1]


def loss(params: Any, h: jax.Array, rollout: Rollout, advantage: jax.Array) -> jax.Array:
    _, policy, values = run_agent(params, h, rollout.observations, rollout.is_first)
    ratio = jnp.exp(chosen(policy, rollout.actions) - rollout.log_probabilities)
    gain = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    surrogate = jnp.minimum(ratio * gain, ratio.clip(1 - CLIP, 1 + CLIP) * gain)
    entropy = -(jnp.exp(policy) * policy).sum(-1)
    return ((values - rollout.values - advantage) ** 2 - surrogate - 0.003 * entropy).mean()


@jaxrnn.fuse
def iterate(learner: Learner, actors: Actors, key: jax.Array) -> tuple[Learner, Actors, jax.Array]:
    """Acts for a while and learns from it. It also gives the mean return of the episodes."""
    acting, shuffling = jax.random.split(key)
    policy, first_h = functools.partial(act, learner.params), actors.h
    actors, rollout = jax.lax.scan(policy, actors, jax.random.split(acting, STEPS))
    advantage = advantages(rollout, policy(actors, acting)[1].values)

    def learn(learner: Learner, rows: jax.Array) -> tuple[Learner, None]:
        batch = jax.tree.map(lambda x: x[:, rows], (rollout, advantage))
        gradient = jax.grad(loss)(learner.params, first_h[rows], *batch)
        updates, optimizer = OPTIMIZER.update(gradient, learner.optimizer)
        return Learner(optax.apply_updates(learner.params, updates), optimizer), None

    order = jnp.tile(jnp.arange(ENVIRONMENTS), (EPOCHS, 1))
    order = jax.random.permutation(shuffling, order, 1, independent=True)
    learner, _ = jax.lax.scan(learn, learner, order.reshape(EPOCHS * MINIBATCHES, -1))
    return learner, actors, rollout.ages.mean(where=rollout.done)


def start(key: jax.Array) -> tuple[Learner, Actors]:
    world, weights = jax.random.split(key)
    actors = Actors(
        CartPole.new(world), jnp.zeros((ENVIRONMENTS, UNITS)), jnp.ones(ENVIRONMENTS, bool)
    )
    params = Agent().init(weights, actors.h, actors.carts.observe()[None], actors.is_first[None])
    return Learner(params, OPTIMIZER.init(params)), actors


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=150, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    args = parser.parse_args(arguments)
    if args.iterations < 1:
        parser.error(f"--iterations must be at least 1, got {args.iterations}")

    first, *keys = jax.random.split(jax.random.key(args.seed), args.iterations + 1)
    learner, actors = jax.jit(start)(first)
    fused, plain, returns = jax.jit(iterate), jax.jit(iterate.__wrapped__), []
    for i in (progress := trange(args.iterations, unit="iteration")):
        learner, actors, episode_return = fused(learner, actors, keys[i])
        returns.append(episode_return)
        progress.set_postfix({"return": f"{episode_return:.0f}"}, refresh=False)
    last = jnp.nanmean(jnp.array(returns[-10:]))
    print(f"Return: {returns[0]:.0f} at first, {last:.0f} at the end, of {LONGEST_EPISODE}.")

    def seconds(run: Any) -> float:
        return timeit.timeit(lambda: jax.block_until_ready(run(learner, actors, first)), number=1)

    ours, theirs = map(
        min, zip(*((seconds(fused), seconds(plain)) for _ in range(10)), strict=True)
    )
    print(f"An iteration takes {ours * 1e3:.0f} ms, and {theirs * 1e3:.0f} ms undecorated.")
    print(f"Speed-up: {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
