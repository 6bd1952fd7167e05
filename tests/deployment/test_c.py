"""The C export, built with this machine's compiler, beside the Python agents and ONNX's own reference."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import hetnet
from c_agents import BAD_RADIO, fuzz, play_beside
from hetnet.__main__ import dispatch
from hetnet.deployment.in_torch import TorchAgent
from hetnet.deployment.manifest import SplitPolicy
from hetnet.deployment.onboard.packets import Packet, PacketFormat
from hetnet.deployment.to_c import compiled
from hetnet.deployment.to_c.compiled import CompiledAgent
from hetnet.deployment.to_c.exporting import export_c
from hetnet.deployment.to_c.loops import ARRAYS, Source, View
from hetnet.deployment.to_c.operators import Graph, Translation
from hetnet.deployment.to_c.writing import quoted
from manual_pages import save_examples
from processes import TINY

SHORT = TINY | {"total_steps": 256, "lrate": 0.05}


def split_policy(folder="run", **settings):
    policy = hetnet.fit(**SHORT | settings, run_dir=folder).policy
    return SplitPolicy(policy, policy.team)


def test_a_team_of_one_class_on_a_bad_radio():
    """One export serves several checks, since it takes seconds."""
    policy = split_policy(env_name="predator_prey", use_binary=True, msg_dim=5, comm_passes=1, **BAD_RADIO)
    library, [footprint] = export_c(policy, Path("team"), False)
    assert set(play_beside(policy, library, 5)) == {"steps"} and footprint.ram < 4000
    made = subprocess.run(["make", "-C", "team", "CFLAGS=-O1 -Werror"], capture_output=True, text=True, check=True)
    assert "24 test vectors passed" in made.stdout
    assert not {"malloc", "printf"} & {*subprocess.check_output(["nm", "-u", "team/libhetnet.a"], text=True).split()}
    assert fuzz("team", 20_000).endswith(" 0 forbidden\n")
    assert_same_clock(policy, library)
    assert_survives_bad_readings(CompiledAgent(library, "perception_0"), policy)
    state, calls = CompiledAgent(library, "perception_0").state, library.calls
    statuses = calls.hetnet_init(state, 9, 0, True), calls.hetnet_observe(state, bytes(9999), None, 0)
    assert {*statuses, calls.hetnet_act(state, bytes(4), True)} == {4}  # HETNET_MISUSE


def assert_same_clock(policy, library):
    """Both kinds give each packet the same fate, as teammates run ahead, lag, repeat themselves and restart."""
    twins = CompiledAgent(library, "perception_0", noisy=False), TorchAgent(policy, "perception_0", noisy=False)
    random, form, clocks = np.random.default_rng(0), PacketFormat(policy.manifest()), np.zeros((3, 2), int)
    seen = np.zeros(policy.team.classes[0].observation_space.shape, np.float32)
    for _ in range(1500):
        ends, clocks[:, 1] = random.random() < 0.05, clocks[:, 1] + 1
        clocks[1:] = [
            [0, 0] if random.random() < 0.02 else [episode + 1, 0] if ends else [episode, step]
            for episode, step in clocks[1:]
        ]
        late = [(sender, max(0, clocks[sender, 1] - random.integers(7))) for sender in (1, 2, 1)]
        packets = [form.pack(Packet(sender, clocks[sender, 0], step, {0: random.bytes(1)})) for sender, step in late]
        for agent in twins:
            agent.reset() if ends else None
            agent.observe(seen, {})
            agent.receive(packets[:2])
            agent.send()
            agent.receive(packets[2:])
            agent.act(greedy=True)
        assert twins[0].counts == twins[1].counts and twins[0].distribution == pytest.approx(
            twins[1].distribution, abs=1e-4
        )
    assert set(twins[0].counts) == {"accepted", "stale", "repeated"}


def assert_survives_bad_readings(agent, policy):
    calls, good = agent.calls, np.ones(policy.team.classes[0].observation_space.shape, np.float32)
    action, outputs = (ctypes.c_float * 1)(), []
    for readings in ([good, good], [good, good * np.nan, good * np.inf, good]):
        agent.reset()
        statuses = []
        for step, reading in enumerate(readings):
            calls.hetnet_set_fallback(agent.state, (ctypes.c_float * 1)(4) if step == 2 else None)
            calls.hetnet_observe(agent.state, reading.tobytes(), None, 0)
            assert bool(agent.send()) == (reading is good)
            statuses.append((calls.hetnet_act(agent.state, action, True), action[0]))
        outputs.append(agent.distribution)
    assert [status for status, _ in statuses] == [0, 2, 1, 0] and statuses[2][1] == 4
    assert np.array_equal(*outputs) and agent.counts == {"bad_readings": 2}


@pytest.mark.parametrize("settings", [{}, {"comm_neighbors": 1}])
def test_a_bad_reading_leaves_a_python_agent_as_it_was(settings):
    policy = split_policy(**settings)
    agent, good = TorchAgent(policy, "action_0", noisy=False), np.ones(25, np.float32)
    bad = [(good * np.nan, [0, 0]), (good, [np.inf, 0]) if settings else (-good * np.inf, [0, 0])]
    outputs = []
    for readings in ([(good, [0, 0])] * 2, [(good, [0, 0]), *bad, (good, [0, 0])]):
        agent.reset()
        results = []
        for step, (reading, position) in enumerate(readings):
            agent.fallback = 4 if step == 2 else None
            agent.observe(reading, {"position": position})
            results.append((bool(agent.send()), agent.act(greedy=True), agent.status))
        outputs.append(agent.distribution)
    assert results[1:3] == [(False, None, "bad_reading"), (False, 4, "fallback")] and results[3][::2] == (True, "ok")
    assert np.array_equal(*outputs) and agent.counts == {"bad_readings": 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"model": "ic3net", "memory": "lstm"},
        {"model": "magic", "comm_drop": 0.2, "activation": "tanh", "agent_index": True},
        {"model": "tarmac", "use_binary": True, "comm_delay": "0:1", "algo": "iql"},
        {"model": "whisper:Whisper"},
        {"model": "independent", "memory": "none"},
    ],
)
def test_other_methods(settings):
    save_examples("extending.md")
    policy = split_policy(**settings)
    assert set(play_beside(policy, export_c(policy, Path("team"), False)[0], 5)) <= {"steps", "ties"}


@pytest.mark.slow
@pytest.mark.parametrize("env", ["controllers:Echo", "controllers:WholeEcho", "turn_games:Relay", "Pendulum-v1"])
def test_the_command_in_eight_bits(env, capsys):
    split_policy(env_name=env, hid_size=16)
    assert (
        dispatch(
            ["export", "run", "--out", "team", "--trust_code", "--target", "c", "--weight_bits", "8", "--episodes", "2"]
        )
        == 0
    )
    assert "KB of flash" in capsys.readouterr().out and "dense8(" in Path("team/networks.c").read_text()


@pytest.mark.parametrize(
    ("settings", "named"),
    [({"comm_neighbors": 1}, "comm_neighbors"), ({"action_filter": lambda *given: given[2]}, "action filter")],
)
def test_what_it_cannot_cover_is_refused_by_name(settings, named):
    with pytest.raises(hetnet.BadInputError, match=named):
        export_c(split_policy(**settings, total_steps=32), Path("team"), False)
    assert not Path("team").exists()


def test_a_name_stays_text():
    assert quoted('a"*/\n??/é') == '"a\\042\\052\\057\\012\\077\\077\\057\\303\\251"'


OPERATORS = """
    t = Transpose <perm = [2, 0, 1]> (x)
    row = Constant <value_ints = [4, 6]> ()
    flat = Reshape (t, row)
    left, right = Split <axis = 1, num_outputs = 2> (flat)
    soft = Softmax <axis = 0> (left)
    log = LogSoftmax (right)
    turned = Transpose (log)
    product = MatMul (soft, turned)
    best = ArgMax <axis = 1> (product)
    picked = GatherElements <axis = 1> (product, best)
    spread = ScatterElements <axis = 1, reduction = "add"> (product, best, picked)
    order = Constant <value_ints = [3, 0, 1]> ()
    shuffled = Gather (spread, order)
    pads = Constant <value_ints = [1, 0, 0, 0]> ()
    padded = Pad (shuffled, pads)
    scale = Constant <value_floats = [1.0, 2.0, 3.0, 4.0]> ()
    normed = LayerNormalization (padded, scale, scale)
    leaky = LeakyRelu <alpha = 0.2> (normed)
    chosen = Gather (leaky, best)
    axes = Constant <value_ints = [1]> ()
    y = ReduceMean <keepdims = 0> (chosen, axes)
"""


def model_of(nodes):
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 18]> g (float[2, 3, 4] x) => (float[4, 4] y) {{{nodes}}}'
    )


def test_operators_that_a_users_method_may_bring():
    model, source, x = model_of(OPERATORS), Source("own", 40), np.random.default_rng(0).normal(size=(2, 3, 4))
    Translation(Graph(model), source, {"x": View.whole(ARRAYS, x.shape), "y": View.whole(ARRAYS, (4, 4), 24)}, False)
    source.end_function("stage")
    Path("own.c").write_text(f'#include "layers.h"\n{source.text()}\nvoid run(float *m) {{ stage(m); }}')
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-I", Path(compiled.__file__).with_name("csrc"), "own.c", "-lm", "-o", "own.so"],
        check=True,
    )
    arrays = np.zeros(source.floats, np.float32)
    arrays[:24] = x.ravel()
    ctypes.CDLL("./own.so").run(ctypes.c_void_p(arrays.ctypes.data))
    assert arrays[24:40] == pytest.approx(
        ReferenceEvaluator(model).run(None, {"x": np.float32(x)})[0].ravel(), abs=1e-5
    )
    with pytest.raises(hetnet.BadInputError, match="ONNX operator Cosh"):
        Translation(Graph(model_of("y = Cosh (x)")), source, {"x": View.whole(ARRAYS, x.shape)}, False)
