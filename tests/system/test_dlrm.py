"""DLRM on real ranks, against a plain model in one process."""

import csv
import re
from pathlib import Path

import pytest
import torch
from mlperf_logging.compliance_checker import mlp_compliance
from sklearn.metrics import roc_auc_score
from torch import nn

from tests.lab.cluster import reasons, values, verdicts
from tests.workloads.test_dlrm_criteo import clicks, lines, write_days
from workloads.training.dlrm.logs import read as read_log
from workloads.training.dlrm.model import Model
from workloads.training.dlrm.placement import place
from workloads.training.dlrm.presets import PRESETS
from workloads.training.dlrm.synthetic import Synthetic

CPU = torch.device("cpu")
TINY = PRESETS["tiny"]
STEPS, BATCH, RATE = 25, 1023, 3.0
ANY_VERDICT = None
"""Four ranks are timed against each other, on a machine that may be busy."""


class Plain(nn.Module):
    """DLRM as its paper has it. It shares only its first weights with ours."""

    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(rows, 8) for rows in TINY.rows)
        self.bottom = nn.Sequential(nn.Linear(13, 32), nn.ReLU(), nn.Linear(32, 8), nn.ReLU())
        self.top = nn.Sequential(nn.Linear(8 + 351, 32), nn.ReLU(), nn.Linear(32, 1), nn.Sigmoid())
        ours = Model(TINY, placement := place(TINY.rows, 1), 0, torch.float32, CPU)
        list(ours.initialise(0))
        tables = [self.tables[table].weight for table in (*placement.replicated, *placement.owned[0])]
        nn.utils.vector_to_parameters(
            torch.cat([ours.small_tables.weight, ours.owned.visible]).flatten(), tables
        )
        self.bottom.load_state_dict(ours.bottom.state_dict())
        self.top.load_state_dict(ours.top.state_dict())

    def forward(self, samples):
        dense = self.bottom(samples.dense)
        vectors = torch.stack([dense, *map(nn.Embedding.forward, self.tables, samples.ids.T)], dim=1)
        rows, columns = torch.tril_indices(27, 27, -1)
        products = torch.einsum("bid,bjd->bij", vectors, vectors)[:, rows, columns]
        return self.top(torch.cat([dense, products], dim=1))[:, 0]


@pytest.fixture(scope="module")
def plain():
    """Its losses, its AUC and its generator's."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    model, source, losses = Plain(), Synthetic(TINY, BATCH, STEPS, 0, CPU), []
    for step in range(1, STEPS + 1):
        samples = source.training(step, range(BATCH))
        loss = nn.functional.binary_cross_entropy(model(samples), samples.labels)
        model.zero_grad()
        loss.backward()
        torch.optim.SGD(model.parameters(), lr=RATE * step / 40).step()
        losses.append(loss.item())
    held_out = [source.evaluation(batch, range(min(BATCH, 8192 - batch * BATCH))) for batch in range(9)]
    labels = torch.cat([samples.labels for samples in held_out])
    scores = torch.cat([model(samples).detach() for samples in held_out])
    torch.set_num_threads(threads)
    best = roc_auc_score(labels, torch.cat([samples.true_logits for samples in held_out]))
    return losses, roc_auc_score(labels, scores), best


def artifacts(fleet, run, folder):
    return {
        Path(a["path"]).name: Path(a["path"]) for a in fleet.json("artifacts", run["id"], "--out", folder)
    }


def accepted(log):
    checker = mlp_compliance.make_checker("training", "0.7.0", quiet=True, werror=True)
    return mlp_compliance.main(str(log), "training_0.7.0/common.yaml", checker)[0]


@pytest.mark.parametrize(
    ("nodes", "dtype", "tolerance"),
    [("n[1-2]", "fp32", 1e-4), ("n[1-4]", "fp32", 1e-4), ("n[1-2]", "bf16", 0.04)],
)
def test_it_follows_a_plain_model_with_a_batch_that_does_not_divide(
    fleet, plain, tmp_path, nodes, dtype, tolerance
):
    settings = {"steps": STEPS, "batch_size": BATCH, "learning_rate": RATE, "target_auc": 0.99}
    run = fleet.run("dlrm", "--nodes", nodes, preset="tiny", dtype=dtype, expect=ANY_VERDICT, **settings)

    losses, auc, best = plain
    kept = artifacts(fleet, run, tmp_path)
    curve = [float(row["loss"]) for row in csv.DictReader(kept["steps.csv"].read_text().splitlines())]
    assert curve == pytest.approx(losses, abs=tolerance)
    assert values(run, "auc")[0] == pytest.approx(auc, abs=tolerance)
    assert values(run, "best_possible_auc")[0] == pytest.approx(best, abs=1e-7)
    assert values(run, "samples_per_second")[0] == pytest.approx(BATCH / values(run, "step_time")[0])
    assert values(run, "time_to_target") == [] and '"status": "aborted"' in kept["mlperf.log"].read_text()


def test_tiny_learns_what_its_data_allows_and_mlperfs_checker_accepts_its_log(fleet, tmp_path):
    run = fleet.run("dlrm", "--nodes", "n[1-2]", preset="tiny")

    [auc], [best] = values(run, "auc"), values(run, "best_possible_auc")
    assert values(run, "time_to_target")
    assert best > 0.85 and auc == pytest.approx(best, abs=0.02)
    log = artifacts(fleet, run, tmp_path)["mlperf.log"]
    assert accepted(log)
    assert '"key": "submission_division", "value": "open"' in log.read_text()
    [imported] = read_log(log.read_text())
    assert {value.metric: value.value for value in imported.values}.keys() >= {"auc", "time_to_target"}
    log.write_text(re.sub(r'("eval_accuracy", "value": )0\.8', r"\g<1>0.7", log.read_text()))
    assert not accepted(log)


def test_real_files_train_to_the_target_on_more_ranks_than_large_tables(fleet, tmp_path):
    write_days(tmp_path, 3000, 3000, 130)  # Only C1 has enough ids for a large table.
    settings = {
        "batch_size": 64,
        "learning_rate": 0.3,
        "evaluate_every": 10,
        "stop_at_target": "on",
        "target_auc": 0.99,
    }

    run = fleet.run("dlrm", "--nodes", "n[1-2]", preset="tiny", data=tmp_path, **settings)

    assert (
        values(run, "auc")[0] >= 0.99
        and values(run, "time_to_target")
        and not values(run, "best_possible_auc")
    )
    log = fleet.cli("logs", run["id"]).stdout
    assert "over 65 samples" in log and "step 500" not in log


def test_a_malformed_row_is_named_and_fails_no_node(fleet, tmp_path):
    (tmp_path / "clicks.csv").write_text(lines(clicks(6), ",") + "1,2,3\n")

    run = fleet.run("dlrm", "--nodes", "n[1-2]", preset="tiny", data=tmp_path / "clicks.csv", expect=3)

    assert verdicts(run) == {"n1": "inconclusive", "n2": "inconclusive"}
    assert "clicks.csv, line 7: it has 3 fields" in reasons(run, "n1") + reasons(run, "n2")
