import copy

import pytest
import torch

from skodesr.pretrain._optimizers import SinglePrecisionMuon, optimizers_for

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
    optimizer = SinglePrecisionMuon([ours], **OPTIONS)
    optimizer.load_state_dict(copy.deepcopy(reference.state_dict()))
    for seed in (1, 2, 3):
        descend(reference, theirs, seed)
        descend(optimizer, ours, seed)
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()


def test_a_cpu_trains_without_bfloat16():
    assert type(optimizers_for(torch.nn.Linear(32, 32), plain_adam=False)[1]) is SinglePrecisionMuon
