"""If torch cannot use a job's GPU, the job fails at once, and queued jobs do not all fail too."""

import pytest
import torch

from project import TINY_SORTING

pytestmark = pytest.mark.slow
needs_cpu_build = pytest.mark.skipif(
    bool(torch.version.cuda or torch.version.hip), reason="needs a CPU build of torch"
)

TASKS = 8
FAKE = "fake_gpu:Sorting"


@pytest.fixture
def submit(project, cluster):
    """Submits a job for each task to a cluster that runs one at a time, and waits for the end."""
    project.preload_torch()
    cluster.set(slots=0, max_array_size=3)

    def submit(study="sorting", *flags, fault=None, nodes=None, site=None, **params):
        project.site(**{"pack_seconds": 0} | (site or {}))
        project.environment |= {"FAKE_GPU": fault or "", "FAKE_GPU_NODES": nodes or ""}
        sections = {"params": TINY_SORTING | {"train_max_k": 3, "max_iters": 4} | params}
        sections |= {"grid": {"seed": list(range(TASKS))}, "resources": {"gpus": 1}}
        reply = project.run("submit", project.spec("toy", study, **sections), *flags)
        cluster.set(slots=1)
        cluster.drain()
        return reply

    return submit


def nodes_used(cluster):
    return [job.node for job in cluster.workers if job.node]


def fake_smi(project, name, output):
    path = project.path.with_name("bare-bin") / name
    path.write_text(f"#!/bin/bash\nprintf '{output}'\n")
    path.chmod(0o755)


@needs_cpu_build
def test_a_cpu_build_fails_one_job_and_cancels_the_others(project, cluster, submit):
    assert "this Python's torch is a CPU build" in submit().stderr
    assert (nodes_used(cluster), project.weights("toy")) == (["node1"], [])
    assert sorted(project.states()) == ["cancelled"] * (TASKS - 1) + ["failed"]
    (cause,) = filter(None, project.causes())
    assert all(
        words in cause for words in ("CPU build", "pip install", "whl/cu126", "`device: cpu`")
    )
    assert "no task so far could use its GPU: 7" in project.run("status", "toy", status=None).stdout


@needs_cpu_build
def test_with_device_cpu_a_halted_sweep_trains_on_the_cores(project, cluster, submit):
    submit("undrawn_sorting:Sorting")
    assert "CPU build" not in submit("undrawn_sorting:Sorting", device="cpu").stderr
    assert project.states() == ["done"] * TASKS
    assert "could use its GPU" not in project.run("status", "toy").stdout


@needs_cpu_build
def test_a_halt_covers_packed_and_held_back_tasks(project, cluster, submit):
    submit(site={"pack_seconds": 12, "max_submit_jobs": 3})
    assert nodes_used(cluster) == ["node1"]
    assert sorted(project.states()) == ["cancelled"] * (TASKS - 1) + ["failed"]


@needs_cpu_build
def test_a_container_that_hides_slurms_variables_is_still_held_to_its_gpu(project, cluster, submit):
    project.add_programs("env")
    submit(site={"container": ["env", "-i"]})
    assert (len(nodes_used(cluster)), project.weights("toy")) == (1, [])
    assert "CPU build" in next(filter(None, project.causes()))


@pytest.mark.parametrize(
    ("fault", "remedy"), [("old driver", "whl/cu126"), ("container", "add --nv")]
)
def test_a_driver_is_tried_on_one_other_node_and_no_more(project, cluster, submit, fault, remedy):
    fake_smi(project, "nvidia-smi", "NVIDIA A100, 8.0, 550.54.15\\n")
    submit(FAKE, fault=fault)
    assert nodes_used(cluster) == ["node1", "node2"]
    assert all(remedy in cause for cause in filter(None, project.causes()))
    assert project.states().count("failed") == 1
    # No node was to blame, so none is avoided once the user has mended the installation.
    assert "Avoiding" not in project.run("resume", "toy", "--dry-run").stdout


@pytest.mark.parametrize("fault", ["old driver", "no kernel"])
def test_a_fault_of_one_node_only_has_that_node_avoided(project, cluster, submit, fault):
    submit(FAKE, fault=fault, nodes="node1")
    assert project.states() == ["done"] * TASKS
    assert {project.attempts(number)[-1]["host"] for number in range(TASKS)} == {"node2"}


def test_cards_that_all_lack_a_kernel_end_the_sweep_after_a_few_more_jobs(project, cluster, submit):
    fake_smi(project, "nvidia-smi", "Tesla V100, 7.0, 580.65.06\\n")
    submit(FAKE, fault="no kernel", site={"max_attempts": 3})
    assert nodes_used(cluster) == ["node1"] * TASKS + ["node2", "node3"]
    assert all(
        "Tesla V100" in cause and "whl/cu126" in cause for cause in filter(None, project.causes())
    )
    assert "done" not in project.states()


def test_a_script_that_fails_so_halts_only_if_no_task_has_worked(project, cluster):
    code = "def run(x: int = 0):\n    assert x != FAILS, 'Torch not compiled with CUDA enabled'\n"
    project.site(pack_seconds=0)
    cluster.set(slots=1)
    for fails, states in (
        (0, ["failed", "cancelled", "cancelled"]),
        (1, ["done", "failed", "done"]),
    ):
        sections = {"grid": {"x": [0, 1, 2]}, "resources": {"gpus": 1}}
        spec = project.study(f"FAILS = {fails}\n{code}    return {{'y': x}}\n", **sections)
        project.run("submit", spec, "--name", f"at{fails}", "--wait", status=1)
        assert project.states(f"at{fails}") == states


def local_plan(project, study="sorting", **resources):
    spec = project.spec("toy", study, resources=resources, grid={"seed": [1, 2, 3, 4]})
    return project.run("submit", spec, "--local", "--dry-run", "--workers", 2, status=None)


def test_a_local_run_with_no_gpu_uses_the_cores_and_says_so(project):
    expected = "This machine has no GPU.\nOn this machine's cores: 2 workers"
    assert expected in local_plan(project, gpus=1).stdout


@needs_cpu_build
def test_a_local_gpu_that_torch_cannot_use_is_left_alone_unless_slurm_holds_it(project):
    project.environment["CUDA_VISIBLE_DEVICES"] = "0"
    plan = local_plan(project).stdout
    assert "This machine has a GPU, but torch" in plan
    assert "On this machine's cores: 2 workers" in plan
    project.environment["SLURM_JOB_GPUS"] = "0"
    reply = local_plan(project)
    assert (reply.returncode, "This SLURM job holds a GPU, but torch" in reply.stderr) == (1, True)


@pytest.mark.parametrize(
    ("variables", "tool", "output"),
    [
        ({"ROCR_VISIBLE_DEVICES": "4,5"}, None, None),
        ({"ROCR_VISIBLE_DEVICES": "3,4,5", "HIP_VISIBLE_DEVICES": "0,1"}, None, None),
        ({}, "amd-smi", "gpu,gpu_bdf\\n0,0000:05:00.0\\n1,0000:26:00.0\\n"),
        ({}, "rocm-smi", "device,Device ID\\ncard0,0x74a1\\ncard1,0x74a1\\n"),
    ],
)
def test_each_local_worker_gets_one_of_rocms_gpus(project, variables, tool, output):
    del project.environment["CUDA_VISIBLE_DEVICES"]
    project.environment |= variables
    if tool:
        fake_smi(project, tool, output)
    code = """
        import os
        def run(x: int = 0):
            gpu = os.environ["CUDA_VISIBLE_DEVICES"]
            assert os.environ.get("HIP_VISIBLE_DEVICES", gpu) == gpu
            return {"gpu": int(gpu)}
        """
    reply = project.run("submit", project.study(code, grid={"x": [1, 2]}))
    assert "On this machine's GPUs: 2 workers" in reply.stderr
    assert sorted(project.column("gpu")) == [0, 1]
