"""A user's folder, in which tests run the real commands."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import suppress
from pathlib import Path

import yaml

from waiting import PATIENCE_SECONDS, wait_until
from warm_server import JOB_MODULES, TORCH_MODULES, USUAL_MODULES, server_address
from warm_start import WarmProcess

SUPPORT = Path(__file__).parent
REPOSITORY = SUPPORT.parent.parent
STUDIES = (
    "toy_study",
    "step_study",
    "undrawn_sorting",
    "paced_sorting",
    "fake_gpu",
    "without_posix",
)
TOY = "toy_study:ToyStudy"
UNDRAWN_SORTING = "undrawn_sorting:Sorting"
TINY_SORTING = {
    **{"n_layers": 1, "use_mlp": False, "vocab_n": 8, "n_embd": 16, "batch_size": 16},
    **{"max_iters": 40, "lr": 0.01, "test_min_k": 2, "test_max_k": 4, "eval_samples": 50},
}
TINY_ADDITION = {
    **{"n_layers": 1, "n_embd": 16, "n_heads": 2, "batch_size": 8, "max_iters": 20, "lr": 0.003},
    **{"train_max_digits": 2, "test_max_digits": 3, "eval_samples": 40, "device": "cpu"},
}
TINY_CHARLM = {
    **{"n_layers": 1, "n_embd": 16, "n_heads": 2, "batch_size": 8, "max_iters": 20, "lr": 0.01},
    **{"train_length": 8, "eval_samples": 20, "device": "cpu"},
}
TINY_ALGORITHMIC = {
    **{"problem": "reverse", "n_layers": 1, "n_embd": 16, "n_heads": 2, "batch_size": 8},
    **{"max_iters": 20, "lr": 0.01, "train_max_length": 3, "eval_samples": 10, "device": "cpu"},
    **{"stop_samples": 20},
}
# Makes `run` a study whose tasks share one job, without figures, which would cost a second.
QUICK_STUDY = """
from lengen_hpc.sweep.function_study import FunctionStudy

class Quick(FunctionStudy):
    preloaded_modules = globals().get("PRELOAD", ())
    def __init__(self): super().__init__(run)
    def cost(self, params, *, training, on_gpu): return 1
    def figures(self, runs): return ()
"""
# These are read on start-up or on import, so a test that sets one gets a new interpreter.
START_UP_VARIABLES = re.compile(r"PYTHON(?!PATH)|SUBMITIT_|OMP_|MPL")
VERSE = "".join(f"{n} green bottles, hanging on the café wall.\n" for n in range(99, 0, -1))


class CommandProcess(WarmProcess):
    def communicate(self):
        """Read the pipes that `Project.start` has attached, and wait for the process."""
        stderr, stdout = self.stderr.read(), self.stdout.read()
        self.wait()
        return stdout, stderr


class Project:
    """Commands are forked from a warm server, except by `run_cold` and `start_cold`."""

    def __init__(self, path):
        self.path = path
        self.started = []
        self.cluster = None
        self._preloaded = USUAL_MODULES
        path.mkdir()
        self.marks = path.with_name("marks")
        """Where a test and its tasks signal to each other, as $MARKS. The project is copied."""
        self.marks.mkdir(exist_ok=True)
        # Or each task would get a copy of this whole repository.
        self._studies = path.with_name("studies")
        self._studies.mkdir(exist_ok=True)
        for name in STUDIES:
            shutil.copy(SUPPORT / f"{name}.py", self._studies)
        self.environment = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith(
                ("LENGEN_", "SLURM_", "SBATCH_", "FORCE_COLOR", "PYTHONDONTWRITE")
            )
        }
        self.environment.update(
            # A test must never reach a real SLURM, or take a GPU, that the machine happens to have.
            PATH=str(self._bare_path()),
            CUDA_VISIBLE_DEVICES="",
            HF_HUB_OFFLINE="1",
            PYTHONPATH=str(self._studies),
            MARKS=str(self.marks),
            XDG_RUNTIME_DIR=str(self.marks),  # So that no task depends on its signals.
        )
        self._first_environment = dict(self.environment)

    def _bare_path(self):
        folder = self.path.with_name("bare-bin")
        folder.mkdir(exist_ok=True)
        if not (folder / "bash").exists():
            (folder / "bash").symlink_to("/bin/bash")
        return folder

    def use(self, cluster):
        self.cluster = cluster
        self._choose_servers()
        self.environment["PATH"] = f"{cluster.bin}{os.pathsep}{self.environment['PATH']}"

    def preload_torch(self):
        """Have commands, local workers and jobs on the cluster start with torch imported."""
        self._preloaded += TORCH_MODULES
        if self.cluster:
            self._choose_servers()

    def _choose_servers(self):
        light = server_address(JOB_MODULES) if self._preloaded == USUAL_MODULES else None
        self.cluster.set(warm_server=server_address(self._preloaded), task_server=light)

    def inject_faults(self, **faults):
        """Set faults of `faulty/sitecustomize.py`, such as `FLOCK="enosys"`."""
        self.environment.update({f"FAULT_{name}": str(value) for name, value in faults.items()})
        self.environment["PYTHONPATH"] = f"{self._studies}{os.pathsep}{SUPPORT / 'faulty'}"

    def reset_environment(self):
        """Undo all changes to the environment, except for a cluster on the PATH."""
        self.environment = self._first_environment | {"PATH": self.environment["PATH"]}

    def site(self, **settings):
        (self.path / "slurm").mkdir(exist_ok=True)
        (self.path / "slurm/generic.yaml").write_text(yaml.safe_dump(settings))

    def spec(self, stem="toy", study=TOY, **sections):
        path = self.path / f"{stem}.yaml"
        path.write_text(yaml.safe_dump({"study": study, **sections}, sort_keys=False))
        return path.name

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(textwrap.dedent(text))

    def git(self, *arguments):
        """Run git here, and put it on the tasks' PATH."""
        self.add_programs("git")
        user = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(["git", *user, *arguments], cwd=self.path, text=True).strip()

    def add_programs(self, *names):
        for name in names:
            with suppress(FileExistsError):
                (self._bare_path() / name).symlink_to(shutil.which(name))

    def study(self, code, **sections):
        """Write `mine.py`, whose function `run` is the study of the spec `mine.yaml`."""
        self.write("mine.py", textwrap.dedent(code) + QUICK_STUDY)
        return self.spec("mine", "mine:Quick", **sections)

    def run(self, command, *arguments, status=0):
        """Run a command, and check its exit status unless that is None."""
        changed = self.environment.items() - self._first_environment.items()
        if any(START_UP_VARIABLES.match(name) for name, _ in changed):
            return self.run_cold(command, *arguments, status=status)
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            code = self._start_warm(command, arguments, stdout.fileno(), stderr.fileno()).wait()
            stdout.seek(0)
            stderr.seek(0)
            reply = subprocess.CompletedProcess(command, code, stdout.read(), stderr.read())
        return _checked(reply, status)

    def run_cold(self, command, *arguments, status=0):
        process = self.start_cold(command, *arguments)
        outputs = process.communicate(timeout=PATIENCE_SECONDS)
        return _checked(subprocess.CompletedProcess(command, process.returncode, *outputs), status)

    def start(self, command, *arguments):
        """Start a command in the background, with pipes as its `stdout` and `stderr`."""
        (out, to_out), (err, to_err) = os.pipe(), os.pipe()
        process = self._start_warm(command, arguments, to_out, to_err)
        os.close(to_out)
        os.close(to_err)
        process.stdout, process.stderr = os.fdopen(out), os.fdopen(err)
        return process

    def start_cold(self, command, *arguments, stderr=subprocess.PIPE):
        process = subprocess.Popen(
            [sys.executable, "-m", f"lengen_hpc.{command}", *map(str, arguments)],
            cwd=self.path,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def _start_warm(self, command, arguments, stdout, stderr):
        with Path(os.devnull).open() as stdin:
            process = CommandProcess(
                server_address(self._preloaded),
                ["-m", f"lengen_hpc.{command}", *map(str, arguments)],
                cwd=str(self.path),
                env=self.environment,
                streams=[stdin.fileno(), stdout, stderr],
            )
        self.started.append(process)
        return process

    def tasks(self, command, *arguments):
        return json.loads(self.run(command, *arguments, "--json", status=None).stdout)["tasks"]

    def states(self, sweep="toy"):
        return [task["state"] for task in self.tasks("status", sweep)]

    def stale(self, sweep="mine"):
        return [task["stale"] for task in self.tasks("status", sweep)]

    def causes(self, sweep="toy"):
        return [task["cause"] for task in self.tasks("status", sweep)]

    def folder(self, number, sweep="toy"):
        return self.path / "checkpoints" / sweep / f"task_{number:04d}"

    def attempts(self, number, sweep="toy"):
        paths = sorted(self.folder(number, sweep).glob("attempts/*.json"))
        return [json.loads(path.read_text()) for path in paths]

    def first_steps(self, number):
        """Return the step from which each run of a toy task started."""
        return [int(step) for step in (self.folder(number) / "runs.txt").read_text().split()]

    def hold(self, step=1):
        """Keep toy tasks at this step."""
        (self.marks / "next-hold").write_text(str(step))
        (self.marks / "next-hold").replace(self.marks / "hold")

    def release(self):
        (self.marks / "hold").unlink(missing_ok=True)

    def wait_at(self, step, *numbers):
        """Wait until these tasks are held at the step, even if they were held there before."""
        marks = [self.folder(number) / f"at-{step}" for number in numbers]
        for mark in marks:
            mark.unlink(missing_ok=True)
        wait_until(lambda: all(mark.exists() for mark in marks))

    def run_counts(self, sweep="toy"):
        """Return how often each toy task has been run, for those that have started."""
        paths = sorted((self.path / "checkpoints" / sweep).glob("task_*/runs.txt"))
        return [len(path.read_text().split()) for path in paths]

    def wait_for_runs(self, count):
        wait_until(lambda: sum(self.run_counts()) >= count)

    def table(self, sweep, stem):
        with (self.path / "analysis" / sweep / f"{stem}.csv").open() as file:
            return list(csv.DictReader(file))

    def column(self, name, sweep="mine"):
        return [float(row[name]) for row in self.table(sweep, "runs")]

    def weights(self, sweep):
        """Return the bytes of each task's final checkpoint."""
        paths = sorted((self.path / "checkpoints" / sweep).rglob("Final_*.pt"))
        return [path.read_bytes() for path in paths]

    def report(self, sweep):
        return (self.path / "analysis" / sweep / "report.md").read_text()

    def figures(self, sweep):
        return sorted(path.stem for path in (self.path / "analysis" / sweep).glob("*.png"))

    def files(self):
        return sorted(str(path.relative_to(self.path)) for path in self.path.rglob("*"))

    def close(self):
        self.release()
        for process in self.started:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.send_signal(signal.SIGTERM)
            process.wait()


def _checked(reply, status):
    assert "Traceback" not in reply.stderr, reply.stderr
    assert status in (None, reply.returncode), reply.stderr
    return reply


def imported_modules(reply):
    """Return the modules that a command run with PYTHONPROFILEIMPORTTIME has imported."""
    return {line.rpartition("|")[2].strip() for line in reply.stderr.splitlines()}
