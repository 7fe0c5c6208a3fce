"""The landscape's tools on a user's own model, against dense and closed-form answers."""

import copy
import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file, save_model
from scipy import stats
from scipy.optimize import minimize
from torch import nn
from torch.func import functional_call
from torch.nn.utils import parameters_to_vector

import ll_pretrain as llp
from ll_pretrain.landscape.sharpness import Box, sharpness, top_eigenvalue
from ll_pretrain.landscape.subspace import Subspace
from ll_pretrain.landscape.surface import Space, at, quadratic
from ll_pretrain.models.modes import seeded


def mlp(width=6):
    return nn.Sequential(nn.Linear(5, width), nn.Tanh(), nn.Linear(width, 3)).double()


def convnet():
    layers = [nn.Unflatten(1, (1, 5)), nn.Conv1d(1, 8, 3), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(24, 3)).double()


class Trained:
    """A net, its checkpoints after three tasks, and the first task's rows in uneven batches."""

    def __init__(self, make=mlp, seed=0, steps=40):
        with seeded(seed):
            self.model, self.checkpoints = make(), []
            tasks = [(torch.randn(40, 5).double() * k + k, torch.randint(3, (40,))) for k in (1, 2, 3)]
            optimiser = torch.optim.Adam(self.model.parameters(), 0.02)
            for x, y in tasks:
                for _ in range(steps):
                    optimiser.zero_grad()
                    nn.functional.cross_entropy(self.model(x), y).backward()
                    optimiser.step()
                self.checkpoints.append(copy.deepcopy(self.model.state_dict()))
        self.x, self.y = tasks[0]
        self.landscape = llp.Landscape(self.model, [(self.x[:7], self.y[:7]), (self.x[7:], self.y[7:])])

    def vector(self, k):
        return parameters_to_vector(self.checkpoints[k][name] for name, _ in self.model.named_parameters())

    def loss(self, vector, buffers=0):
        """Computed without any of the package."""
        shapes = {name: w.shape for name, w in self.model.named_parameters()}
        pieces = vector.split([shape.numel() for shape in shapes.values()])
        state = self.checkpoints[buffers] | {n: p.view(s) for (n, s), p in zip(shapes.items(), pieces, strict=True)}
        return nn.functional.cross_entropy(functional_call(copy.deepcopy(self.model).eval(), state, self.x), self.y)

    def dense_sharpness(self, A, epsilon):
        """Eq. 3 and 4, as the paper's appendix computes them."""
        x = self.vector(0)

        def negated(z):
            z = torch.tensor(z, requires_grad=True)
            loss = self.loss(x + A @ z)
            return -loss.item(), -torch.autograd.grad(loss, z)[0].numpy()

        bound = epsilon * (np.abs(np.linalg.lstsq(A.numpy(), x.numpy())[0]) + 1)
        limits, options = np.c_[-bound, bound], {"maxiter": 10}
        top = -minimize(negated, 0 * bound, method="L-BFGS-B", jac=True, bounds=limits, options=options).fun
        return 100 * (top - self.loss(x).item()) / (1 + self.loss(x).item())


@pytest.fixture(scope="module")
def net():
    return Trained(convnet)


def written_out(subspace):
    return torch.stack([subspace.times(z) for z in np.eye(subspace.p)], dim=1)


def test_a_path_is_the_line_between_checkpoints():
    net = Trained()
    path = net.landscape.interpolation(*net.checkpoints, points=5)
    for row in path.itertuples():
        point = torch.lerp(net.vector(0), net.vector(row.to - 1), row.alpha)
        assert (row.loss, row.distance) == pytest.approx(
            (net.loss(point).item(), (point - net.vector(0)).norm().item())
        )
    assert list(path["to"]) == [2] * 5 + [3] * 5


def test_the_plane_has_euclidean_axes_and_covers_its_checkpoints():
    net = Trained()
    table = net.landscape.contours(*net.checkpoints, points=4)
    w1, w2, w3 = map(net.vector, range(3))
    Q, R = torch.linalg.qr(torch.stack([w3 - w1, w2 - w1], dim=1))
    for row in table.itertuples():
        assert row.loss == pytest.approx(net.loss(w1 + Q * R.diag().sign() @ w1.new_tensor([row.x, row.y])).item())
    corners, grid = (table.query(which)[["x", "y"]] for which in ("checkpoint > 0", "checkpoint == 0"))
    assert np.hypot(*(corners.iloc[1] - corners.iloc[2])) == pytest.approx((w2 - w3).norm())
    assert (grid.min() < corners.min()).all()
    assert (grid.max() > corners.max()).all()


@pytest.mark.parametrize("statistics", ["moving", "fixed"])
def test_batchnorm_statistics_move_with_the_weights_or_stay(net, statistics):
    expected = [net.loss(net.vector(k), k * (statistics == "moving")).item() for k in range(3)]
    plane = net.landscape.contours(*net.checkpoints, points=3, statistics=statistics)
    path = net.landscape.interpolation(*net.checkpoints, points=2, statistics=statistics)
    assert list(plane["loss"][:3]) == pytest.approx(expected)
    assert list(path["loss"][[0, 1, 3]]) == pytest.approx(expected)


@given(st.lists(st.sampled_from([0, 1e-9, 1e-3, 1, 1e4]), min_size=2, max_size=2), st.floats(-1, 2))
def test_no_variance_turns_negative_off_the_path(variances, alpha):
    space = Space(layer := nn.BatchNorm1d(1))
    ends = [space.point(layer.state_dict() | {"running_var": torch.tensor([float(v)])}) for v in variances]
    assert 0 <= space.combine(ends, [1 - alpha, alpha]).rest["running_var"] < torch.inf
    assert space.combine(ends, [0, 1]).rest["running_var"].item() == pytest.approx(variances[1], rel=1e-5, abs=1e-10)


@pytest.mark.parametrize(("n", "p"), [(7, 7), (300, 20), (70_001, 5)])
@pytest.mark.parametrize("matrix", ["uniform", "gaussian"])
def test_the_subspace_is_its_defining_matrix(n, p, matrix):
    g, z = torch.linspace(-1, 2, n).double().sin(), np.arange(p) - 1.0
    subspace = Subspace(g, p, matrix, seed=3)
    A = subspace.mu + subspace.s[:, None] * subspace.r[(torch.arange(n)[:, None] + torch.arange(p)) % n]
    A /= A.norm(dim=0)
    assert np.allclose(subspace.times(z), A.numpy() @ z)
    assert np.allclose(subspace.transposed_times(g), A.T @ g)
    assert np.allclose(subspace.least_squares(g), np.linalg.pinv(A.numpy()) @ g.numpy())


@pytest.mark.parametrize(("matrix", "law"), [("uniform", stats.uniform), ("gaussian", stats.norm)])
def test_a_column_has_the_stated_distribution(matrix, law):
    subspace = Subspace(torch.zeros(20_000).double(), 3, matrix)
    assert stats.kstest(written_out(subspace)[:, 1] * subspace.norms[1], law.cdf).pvalue > 0.01


def test_a_smooth_gradient_projects_as_under_a_dense_matrix():
    """Under independent Gaussian columns, the projections are uncorrelated whatever the gradient."""
    g = torch.linspace(0, 9, 50_000).sin()
    projected = Subspace(g, 1000, "gaussian").transposed_times(g)
    assert abs(np.corrcoef(projected[1:], projected[:-1])[0, 1]) < 0.1
    assert projected.std() == pytest.approx(g.square().mean().sqrt().item(), rel=0.1)


def test_the_subspace_holds_one_vector_whatever_p():
    x = torch.ones(10**6)
    for p in (10, 1000):
        tracemalloc.start()
        subspace = Subspace(x, p)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        held = sum(value.nbytes for value in vars(subspace).values() if isinstance(value, torch.Tensor))
        assert held < 1.3 * x.nbytes
        assert peak < 10**6 + 5 * 8 * p**2


@pytest.mark.parametrize("matrix", ["uniform", "gaussian"])
def test_sharpness_equals_the_dense_computation_with_the_same_matrix(net, matrix):
    A = written_out(Subspace(net.vector(0), 20, matrix, seed=5))
    found = net.landscape.sharpness(net.checkpoints[0], epsilon=0.01, dimensions=20, matrix=matrix, seed=5)
    assert found["sharpness"].item() == pytest.approx(net.dense_sharpness(A, 0.01), rel=1e-6)


def test_sharpness_is_distributed_as_under_the_authors_matrix():
    net, draws = Trained(lambda: mlp(200)), list(range(25))
    ours = net.landscape.sharpness(net.checkpoints[0], epsilon=1e-3, dimensions=30, seed=draws)["sharpness"]
    with seeded(0):
        matrices = [torch.rand(len(net.vector(0)), 30).double() for _ in draws]
    theirs = [net.dense_sharpness(A / A.norm(dim=0), 1e-3) for A in matrices]
    assert ours.mean() == pytest.approx(np.mean(theirs), rel=0.1)
    assert stats.ks_2samp(ours, theirs).pvalue > 0.05


def test_full_space_sharpness_is_the_dense_computation_with_the_identity(net):
    found = net.landscape.sharpness(net.checkpoints[0], epsilon=1e-3, dimensions="full")
    expected = net.dense_sharpness(torch.eye(len(net.vector(0))).double(), 1e-3)
    assert (found["optimiser"].item(), found["sharpness"].item()) == ("L-BFGS-B", pytest.approx(expected))


@pytest.mark.parametrize("optimiser", ["L-BFGS-B", "Frank-Wolfe"])
def test_sharpness_finds_the_worst_corner_or_the_summit_of_a_quadratic(optimiser):
    H, x = np.array([[3, 1, 0], [1, 2, 1], [0, 1, 4.0]]), np.array([0.5, 0.2, 1])
    corners = x + 0.1 * (abs(x) + 1) * np.array(list(itertools.product([-1, 1], repeat=3)))
    worst, here = max(c @ H @ c / 2 for c in corners), x @ H @ x / 2
    found = sharpness(quadratic(H), at(*x), Box(0.1, "full", optimiser=optimiser))
    assert found["sharpness"] == pytest.approx(100 * (worst - here) / (1 + here))
    hill = sharpness(quadratic([[-2]]), at(0.3), Box(1, "full", optimiser=optimiser))
    assert hill["sharpness"] == pytest.approx(100 * 0.09 / 0.91, rel=0.01)


@pytest.mark.parametrize("make", [lambda: mlp(60), convnet], ids=["mlp", "convnet"])
@pytest.mark.parametrize("seed", range(3))
def test_frank_wolfe_climbs_at_least_as_high_as_scipy(make, seed):
    net = Trained(make, seed)
    options = {"epsilon": [5e-5, 1e-4, 5e-4, 1e-3], "dimensions": "full"}
    ours, scipys = (
        net.landscape.sharpness(net.checkpoints[0], optimiser=name, **options) for name in ("Frank-Wolfe", "L-BFGS-B")
    )
    slack = 5e-3 if make is convnet else 1e-6  # among ReLU's kinks, the two may end on neighbouring peaks
    assert (ours["sharpness"] >= scipys["sharpness"] * (1 - slack)).all()


def test_a_large_model_is_searched_by_frank_wolfe_and_labelled():
    landscape = llp.Landscape(nn.Linear(60_000, 2), [(torch.ones(1, 60_000) / 1e4, torch.tensor([0]))])
    assert landscape.sharpness(epsilon=1e-3, dimensions="full")["optimiser"].item() == "Frank-Wolfe"


@pytest.mark.parametrize("make", [mlp, convnet])
def test_curvature_matches_the_dense_hessian(make):
    net = Trained(make)
    w1, w2 = net.vector(0), net.vector(1)
    H, g = torch.autograd.functional.hessian(net.loss, w1), torch.autograd.functional.jacobian(net.loss, w1)
    top, step = torch.linalg.eigvalsh(H)[-1], w2 - w1
    expected = {
        "eigenvalue": top,
        "bound": top * step @ step / 2,
        "first_order": g @ step,
        "second_order": step @ H @ step / 2,
        "rise_from_weights": net.loss(w2) - net.loss(w1),
        "rise_from_statistics": net.loss(w2, buffers=1) - net.loss(w2),
        "rise": net.loss(w2, buffers=1) - net.loss(w1),
    }
    found = net.landscape.curvature(*net.checkpoints[:2], tolerance=1e-5).iloc[0]
    assert found[list(expected)].to_dict() == pytest.approx({name: v.item() for name, v in expected.items()})
    assert (found["rise_from_statistics"] != 0) == (make is convnet)


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=12))
def test_the_top_eigenvalue_is_the_highest_not_the_largest(diagonal):
    found = top_eigenvalue(quadratic(np.diag(diagonal)), at(*np.zeros(len(diagonal))), tolerance=1e-6)
    assert found["eigenvalue"] == pytest.approx(max(diagonal), abs=1e-4)


def test_the_residual_is_that_of_the_best_vector_so_far():
    H = torch.diag(torch.linspace(-3, 5, 200)).double()
    start = torch.randn(200, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    Q = torch.linalg.qr(torch.stack([H.matrix_power(k) @ start for k in range(4)], dim=1)).Q
    values, vectors = torch.linalg.eigh(Q.T @ H @ Q)
    v = Q @ vectors[:, -1]
    found = top_eigenvalue(quadratic(H), at(*np.zeros(200)), iterations=4)
    assert (found["eigenvalue"], found["residual"]) == pytest.approx(
        (values[-1].item(), (H @ v - values[-1] * v).norm().item())
    )


def test_every_tool_leaves_the_model_and_the_generator_as_they_were(net):
    before, gradients = copy.deepcopy(net.model.state_dict()), [w.grad.clone() for w in net.model.parameters()]
    generator = torch.get_rng_state()
    rows = torch.utils.data.DataLoader(list(zip(net.x, net.y, strict=True)), 16, shuffle=True)
    landscape = llp.Landscape(net.model, rows)
    tables = [
        landscape.interpolation(*net.checkpoints, points=2),
        landscape.contours(*net.checkpoints, points=2),
        landscape.sharpness(dimensions=[5, "full"]),
        landscape.curvature(*net.checkpoints[:2], iterations=3),
        landscape.curvature(iterations=3),
    ]
    torch.testing.assert_close(net.model.state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close([w.grad for w in net.model.parameters()], gradients, rtol=0, atol=0)
    assert all(layer.training for layer in net.model.modules())
    assert torch.equal(generator, torch.get_rng_state())
    assert all(llp.plot_landscape(table).axes for table in tables)


def test_a_hugging_face_model_in_half_precision_with_tied_weights_from_a_file(bert, tmp_path):
    from transformers import AutoConfig, AutoModelForMaskedLM

    model = AutoModelForMaskedLM.from_config(AutoConfig.from_pretrained(bert)).bfloat16()
    save_model(model, tmp_path / "w.safetensors")
    batch = {"input_ids": torch.tensor([[2, 7, 9, 3]]), "labels": torch.tensor([[2, 8, 9, 3]])}
    landscape = llp.Landscape(model, [batch])
    assert landscape.curvature(tmp_path / "w.safetensors", iterations=6)["eigenvalue"].item() > 0
    assert next(model.parameters()).dtype == torch.bfloat16
    assert landscape.loss(tmp_path / "w.safetensors") == pytest.approx(model.float().eval()(**batch).loss.item())


def test_mistakes_get_a_clear_error(net, tmp_path):
    landscape, (w1, w2, _) = net.landscape, net.checkpoints
    torch.save(w1, tmp_path / "w.pt")
    save_file({"other": torch.ones(1)}, tmp_path / "other.safetensors")
    midway = {name: (w1[name] + w2[name]) / 2 for name in w1}
    for call, message in [
        (lambda: landscape.contours(w1, midway, w2), "one line"),
        (lambda: landscape.contours(w1, w2, w1), "are the same"),
        (lambda: landscape.interpolation(w1), "at least one end"),
        (lambda: landscape.interpolation(w1, w2, points=1), "points must be"),
        (lambda: landscape.interpolation(w1, w2, statistics="fix"), "Did you mean 'fixed'"),
        (lambda: landscape.loss(tmp_path / "w.pt"), "pickles never"),
        (lambda: landscape.loss(tmp_path / "other.safetensors"), "has no 'other'"),
        (lambda: landscape.loss({}), "no '1.weight'"),
        (lambda: landscape.loss(w1 | {"1.bias": w1["1.bias"] * torch.nan}), "not finite"),
        (lambda: landscape.sharpness(epsilom=1), "Did you mean 'epsilon'"),
        (lambda: landscape.sharpness(epsilon=0), "above 0"),
        (lambda: landscape.sharpness(dimensions=10**4), "does not fit"),
        (lambda: landscape.sharpness(optimiser="Frank-Wolfe"), "dimensions='full'"),
        (lambda: llp.Landscape(net.model, []), "no batches"),
        (lambda: llp.Landscape(net.model, (net.x, net.y)), "list of batches"),
        (lambda: llp.Landscape(mlp().requires_grad_(False), [(net.x, net.y)]), "no trainable"),
        (lambda: llp.Landscape(nn.Linear(5, 1), [(net.x, net.x[:, :1])]), "default loss needs"),
        (lambda: llp.Landscape(net.model, [(net.x, net.x[:, :3])]), "default loss needs"),
        (lambda: llp.Landscape(outer := mlp(), [net.x], lambda _, x: outer(x).mean()), "no gradient"),
        (
            lambda: llp.Landscape(mlp(), [net.x], lambda model, x: model(x).mean() - 9).sharpness(dimensions=2),
            "divides",
        ),
        (lambda: llp.plot_landscape(pd.concat([landscape.contours(*net.checkpoints, points=2)] * 2)), "several planes"),
        (lambda: llp.plot_landscape(None), "takes a table"),
    ]:
        with pytest.raises(llp.UserError, match=message):
            call()


def test_inference_mode_in_place_layers_and_ignored_targets_change_nothing(net):
    model, x, y = nn.Sequential(nn.LeakyReLU(inplace=True), mlp()), net.x.clone(), net.y.clone()
    y[:5] = -100
    expected = nn.functional.cross_entropy(model(x.clone()), y).item()
    top = llp.Landscape(model, [(x, y)]).curvature(tolerance=1e-6)["eigenvalue"].item()
    with torch.inference_mode():
        landscape = llp.Landscape(model, [(x[:7].clone(), y[:7].clone()), (x[7:], y[7:])])
        assert landscape.curvature(tolerance=1e-6)["eigenvalue"].item() == pytest.approx(top)
        assert landscape.loss() == pytest.approx(expected)
    assert torch.equal(x, net.x)
    with pytest.raises(llp.UserError, match=r"Two checkpoints are the same.*deepcopy"):
        landscape.interpolation(model.state_dict(), model, points=2)


def test_a_tiny_box_is_still_searched(net):
    phi = net.landscape.sharpness(net.checkpoints[0], epsilon=[1e-6, 1e-4], dimensions="full")["sharpness"]
    assert 100 * phi[0] == pytest.approx(phi[1], rel=0.1)
