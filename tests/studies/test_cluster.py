"""A real scheduler and two worker processes, on loopback."""

import gc
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from helpers import IMAGE_SETTINGS, IMAGES, ROOT, image_study, stored, text_study
from shared_kernel import command_here

import ll_pretrain as llp
from ll_pretrain.store.stages import Store
from ll_pretrain.studies.estimate import dry_run
from ll_pretrain.studies.place import local_workers
from ll_pretrain.studies.plan import Study
from ll_pretrain.testing.models import tiny_cnn

pytest.importorskip("distributed", reason="Dask is not installed")

GRID = {"method": ["finetune", "ewc", "er"], "seeds": 2}


@pytest.fixture(scope="module")
def client():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        with local_workers(2, torch.device("cpu")) as workers:
            yield workers.client


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def test_a_local_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    listening = [c.laddr.ip for process in processes for c in process.net_connections() if c.status == "LISTEN"]
    assert (len(processes), set(listening)) == (3, {"127.0.0.1"})


def test_scores_on_a_cluster_equal_the_serial_run_s(client, bert, tmp_path, one_thread):
    spread = text_study(bert, scheduler=client.scheduler.address, **GRID)
    assert spread.trained == 14
    assert spread.scores.equals(text_study(bert, store=tmp_path / "serial", **GRID).scores)


def test_a_job_runs_without_dask_s_callback_on_garbage_collection(client):
    """With it, Python 3.11.7 can fail in an import that parses source while the worker logs another's death."""

    class Counting(llp.Method):
        def before_task(self, context):
            dask_s = [call for call in gc.callbacks if call.__module__.startswith("distributed")]
            context.state["callbacks"] = torch.tensor(len(dask_s))

    results = image_study(IMAGES[:1], method=Counting(), scheduler=client.scheduler.address)
    assert stored(results, 1, "method")["callbacks"] == 0


def test_killing_a_worker_loses_only_its_unfinished_stage(client, tmp_path, one_thread):
    log, killed, this_process = str(tmp_path / "log"), str(tmp_path / "killed"), os.getpid()

    class Fatal(llp.Method):
        def before_task(self, context):
            with Path(log).open("a") as file:
                print(os.getpid(), file=file)

        def adjust_gradients(self, context):
            if len(context.earlier) == 1 and os.getpid() != this_process:
                try:
                    Path(killed).touch(exist_ok=False)
                except FileExistsError:
                    return
                os.kill(os.getpid(), signal.SIGKILL)

    results = image_study(method=Fatal(), seeds=3, scheduler=client.scheduler.address)
    started = Path(log).read_text().split()
    assert (Path(killed).exists(), len(started)) == (True, 9 + 1)
    assert len(set(started)) >= 2
    assert results.scores["loss"].equals(image_study(seeds=3, store=tmp_path / "serial").scores["loss"])


def test_a_user_s_mistake_on_a_worker_comes_back_as_one(client):
    class Wrong(llp.Method):
        def before_task(self, context):
            context.state["count"] = 1

    with pytest.raises(llp.UserError, match="holds only tensors"):
        image_study(method=Wrong(), scheduler=client.scheduler.address)


def test_a_damaged_parent_is_retrained_on_a_cluster(client, tmp_path, one_thread):
    Store().path(image_study(IMAGES[:2]).stages["key"][1], "weights.safetensors").write_bytes(b"damaged")
    results = image_study(scheduler=client.scheduler.address)
    assert results.trained == 2
    assert results.scores.equals(image_study(store=tmp_path / "clean").scores)


SCRIPT = """
import sys, torch
from helpers import IMAGES, image_study
torch.set_num_threads(2 if sys.argv[2:] else 1)
results = image_study(IMAGES, orders="all", workers=2 if sys.argv[2:] else None)
results.save(sys.argv[1])
print(results.trained)
"""


def test_two_studies_at_once_share_one_store(tmp_path, one_thread):
    """One of them has `workers=2`, in a script without a main guard."""
    (script := tmp_path / "study.py").write_text(SCRIPT)
    options = {"env": os.environ | {"PYTHONPATH": str(ROOT / "tests")}, "stdout": subprocess.PIPE, "text": True}
    image_study(IMAGES, orders="all", store=tmp_path / "alone").save(tmp_path / "expected")
    gate = Store(tmp_path / "alone").folder / "stages"
    Store().create()
    locks = [Store().lock(folder.name).acquire().lock for folder in gate.iterdir()]  # so that they start together
    studies = [
        subprocess.Popen([sys.executable, script, tmp_path / name, *more], **options) for name, *more in ("a", "bw")
    ]
    while len(list(Store().folder.glob("leases/*.json"))) < 2 and all(study.poll() is None for study in studies):
        time.sleep(0.1)
    for lock in locks:
        lock.release()
    assert sum(int(study.communicate(timeout=300)[0]) for study in studies) == 64
    assert len({(tmp_path / name / "scores.csv").read_text() for name in ("a", "b", "expected")}) == 1


def test_a_dead_study_s_lock_is_not_waited_for(tmp_path):
    key = image_study(store=tmp_path / "other").stages["key"][0]
    Store().create()
    hold = (
        f"import filelock; lock = filelock.FileLock({Store().lock(key).lock_file!r}); lock.acquire(); print(); input()"
    )
    with subprocess.Popen([sys.executable, "-uc", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(TimeoutError):
            Store().lock(key).acquire(timeout=0)
        holder.kill()
    assert image_study().trained == 3


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"workers": 0}, "workers must be"),
        ({"workers": 2, "scheduler": "x"}, "either"),
        ({"scheduler": "a://b"}, "No Dask"),
        ({"scheduler": "absent.json"}, "is missing"),
    ],
)
def test_a_bad_place_is_refused(where, message):
    with pytest.raises(llp.UserError, match=message):
        image_study(**where)


def test_a_dry_run_prints_the_plan_and_trains_nothing(tmp_path):
    llp.run_study(IMAGES[:3], tiny_cnn, seeds=1, epochs=2, lr=0.1, image_size=8)
    done = command_here("run", "quickstart", "--scale", "smoke", "--dry-run", cwd=tmp_path)
    assert "Runs: 25. Stages: 62 to train, 3 stored" in done.stdout
    assert all(word in done.stdout for word in ("Time: about", "for 496 steps", "Disk:"))
    assert [path.name for path in tmp_path.iterdir()] == ["store"]
    assert "\n3 stages" in command_here("store").stdout
    assert "\n0 with weights" in command_here("store", "--prune", 0).stdout


def test_a_dry_run_does_not_count_failures_as_stored():
    settings = IMAGE_SETTINGS | {"lr": 1e30}
    assert image_study(**settings).trained == 1
    plan = dry_run(Study(IMAGES[:3], tiny_cnn, **settings).runs, Store(), torch.device("cpu"))
    assert plan.endswith("0 to train, 0 stored, 3 failed.")
