import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from skodesr import GraphEqRegressor, MIORegressor
from skodesr._networks.mio.network import MIOConfig, MIONetwork
from skodesr._networks.weights import find_weights
from skodesr.pretrain import _batches, _mio
from skodesr.pretrain.__main__ import _parser, main, settings_from
from skodesr.pretrain._loop import Task, TrainingSettings, train

SMALL = {
    "mio": "--width 32 --encoder-depth 1 --decoder-depth 1 --aggregator time-aware",
    "grapheq": "--hidden 32 --latent 8 --node-width 8 --set-width 8 --condition set-mean",
}


def pretrain(network, folder, options):
    main(
        [
            network,
            "--minutes",
            "10",
            "--batch-size",
            "4",
            "--out",
            str(folder),
            *f"{SMALL[network]} {options}".split(),
        ]
    )
    with safe_open(folder / "weights.safetensors", "pt") as file:
        return json.loads(file.metadata()["skodesr"])["training"]


def run(folder, loss=_mio.loss, **settings):
    torch.manual_seed(0)
    network = MIONetwork(MIOConfig(32, 2, 1, 1))
    progress = train(
        Task(network, _mio.draw_batch, loss), TrainingSettings(10, 4, 1e-2, max_steps=6, **settings), folder
    )
    return progress, torch.nn.utils.parameters_to_vector(network.parameters())


@pytest.mark.parametrize("network", SMALL)
def test_training_resumes_learns_and_serves_the_estimator(network, tmp_path, frames):
    first = pretrain(network, tmp_path, "--max-steps 2")
    later = pretrain(network, tmp_path, "--max-steps 60 --learning-rate 0.02")
    assert (first["steps"], later["steps"], later["examples"]) == (2, 60, 240)
    assert later["validation_loss"] < 0.85 * first["validation_loss"]
    weights = tmp_path / "weights.safetensors"
    assert {tensor.dtype for tensor in load_file(weights).values()} == {torch.float16}
    if network == "mio":
        model = MIORegressor(weights=weights, proposals="network", random_state=0).fit(frames)
    else:
        model = GraphEqRegressor(weights=weights, proposals="network", effort=0.1).fit(
            frames[0], frames[0]["prey"]
        )
    assert any(
        equation.free_symbols for equations in model.candidates_["equations"] for equation in equations
    )


def test_interrupting_and_parallel_generation_do_not_change_the_result(tmp_path):
    calls = iter(range(100))

    def interrupted(network, batch):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return _mio.loss(network, batch)

    expected = run(tmp_path / "straight")[1]
    assert run(tmp_path / "resumed", interrupted)[0].steps == 3
    torch.testing.assert_close(run(tmp_path / "resumed")[1], expected)
    torch.testing.assert_close(run(tmp_path / "parallel", workers=2)[1], expected)


@pytest.mark.parametrize("network", SMALL)
def test_mixed_precision_trains_alike(network, tmp_path):
    full = pretrain(network, tmp_path / "full", "--max-steps 8 --learning-rate 0.05")
    mixed = pretrain(network, tmp_path / "mixed", "--max-steps 8 --learning-rate 0.05 --mixed-precision")
    assert mixed["validation_loss"] != full["validation_loss"]
    assert mixed["validation_loss"] == pytest.approx(full["validation_loss"], rel=0.02)


def test_reused_examples_are_counted(tmp_path, monkeypatch):
    def each_thrice(fresh, most, rng):
        assert most == 4
        return ((batch, turn > 0) for batch in fresh for turn in range(3))

    monkeypatch.setattr(_batches, "without_waiting", each_thrice)
    training = pretrain("mio", tmp_path, "--max-steps 12 --reuse 16")
    assert (training["reused"], training["examples"]) == (32, 48)


def test_a_gpu_gets_mixed_precision_and_workers():
    settings = settings_from(_parser().parse_args(["mio", "--minutes", "1", "--device", "cuda"]))
    assert settings.mixed_precision
    assert settings.workers >= 1


def test_bundled_weights_can_be_trained_further(tmp_path):
    tuned = pretrain("mio", tmp_path / "tuned", "--max-steps 1 --start-from mio")
    assert (
        tuned["validation_loss"]
        < 0.5 * pretrain("mio", tmp_path / "fresh", "--max-steps 1")["validation_loss"]
    )


def test_a_checkpoint_of_another_network_or_a_damaged_one_is_refused(tmp_path, capsys):
    pretrain("mio", tmp_path, "--max-steps 1")
    with pytest.raises(SystemExit):
        pretrain("mio", tmp_path, "--max-steps 2 --width 16")
    (tmp_path / "checkpoint.pt").write_bytes(b"half a file")
    with pytest.raises(SystemExit):
        pretrain("mio", tmp_path, "--max-steps 2")
    errors = capsys.readouterr().err
    assert "trains another network" in errors
    assert "is damaged" in errors


def test_bad_weights_get_a_clear_error(tmp_path):
    def fit(weights, **parameters):
        MIORegressor(weights=weights, dt=1, **parameters).fit(np.arange(9.0)[:, None])

    (tmp_path / "cut").write_bytes(find_weights("mio").read_bytes()[:100_000])
    save_file(
        {"w": torch.zeros(1)}, tmp_path / "newer", {"skodesr": json.dumps({"format": 99, "kind": "mio"})}
    )
    with pytest.raises(
        FileNotFoundError, match=r"neither a file nor a bundled model \(grapheq, mio, mio-attentive, "
    ):
        fit("moi")
    for weights, message in (
        (tmp_path / "cut", "damaged"),
        (tmp_path / "newer", "Upgrade"),
        ("grapheq", "needs 'mio'"),
    ):
        with pytest.raises(ValueError, match=message):
            fit(weights)
    with pytest.raises(ValueError, match="device='abacus'"):
        fit("mio", device="abacus")


def test_two_processes_take_the_step_of_both_their_batches(tmp_path):
    # With port 0 the launcher binds a free port itself, so no other process can take it in the meantime.
    meeting = "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    launch = f"torch.distributed.run --nproc-per-node 2 {meeting}"
    flags = (
        "--minutes 9 --max-steps 1 --batch-size 4 --width 32 --heads 2 --encoder-depth 1 --decoder-depth 1"
    )
    command = [sys.executable, "-m", *f"{launch} -m skodesr.pretrain mio {flags} --out".split(), tmp_path]
    # The output is left to pytest, which shows it after a failure or a timeout.
    subprocess.run(command, check=True, timeout=300)
    state = torch.load(tmp_path / "checkpoint.pt")
    assert state["progress"]["examples"] == 8

    torch.manual_seed(0)
    network = MIONetwork(MIOConfig(32, 2, 1, 1))
    sum(
        _mio.loss(network, _mio.draw_batch(4, np.random.default_rng([0, 0, 0, rank]))) for rank in (0, 1)
    ).backward()
    momentum = state["optimizers"][0]["state"][0]["exp_avg"]  # after one step, in proportion to the gradient
    gradient = next(network.parameters()).grad
    assert torch.cosine_similarity(momentum.ravel(), gradient.ravel(), 0) > 0.9999
