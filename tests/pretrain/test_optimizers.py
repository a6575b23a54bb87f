import copy

import pytest
import torch

from skodesr.pretrain._optimizers import StackedMuon, optimizers_for

OPTIONS = {"lr": 0.01, "weight_decay": 0.03, "adjust_lr_fn": "match_rms_adamw"}


def descend(optimizer, weight, seed):
    weight.grad = torch.randn(weight.shape, generator=torch.Generator().manual_seed(seed))
    optimizer.step()


@pytest.mark.parametrize("shape", [(32, 96), (96, 32), (48, 48)])
def test_our_muon_resumes_from_torchs_and_takes_its_steps(shape):
    theirs = torch.nn.Parameter(torch.ones(shape))
    reference = torch.optim.Muon([theirs], **OPTIONS)
    descend(reference, theirs, 0)
    start = theirs.detach().clone()
    ours = torch.nn.Parameter(start.clone())
    optimizer = StackedMuon([ours], **OPTIONS)
    optimizer.load_state_dict(copy.deepcopy(reference.state_dict()))
    for seed in (1, 2, 3):
        descend(reference, theirs, seed)
        descend(optimizer, ours, seed)
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()


def test_matrices_of_one_shape_take_the_steps_that_they_would_take_alone():
    layers = torch.nn.Sequential(*[torch.nn.Linear(32, 48, bias=not k) for k in range(3)])
    alone = [torch.nn.Parameter(layer.weight.detach().clone()) for layer in layers]
    for k, (layer, weight) in enumerate(zip(layers, alone, strict=True)):
        descend(StackedMuon([weight], **OPTIONS), weight, k)
        layer.weight.grad = 10**k * weight.grad
    together = optimizers_for(layers, plain_adam=False)[1]
    together.param_groups[0]["lr"] = OPTIONS["lr"]
    together.step()
    torch.testing.assert_close([layer.weight for layer in layers], alone)
