"""The rehearsal: `doctor` submits one real task, to test everything that a sweep relies on.

The task starts, gets the time warning (the signal that SLURM sends before the time limit), saves a
checkpoint, and resumes from it. Then the finishing job runs, which in a real sweep submits retries
and makes the tables.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TextIO

from lengen_hpc.cluster.doctor.findings import Check
from lengen_hpc.cluster.doctor.forecast import Forecast, costliest_task, speed_up_check
from lengen_hpc.cluster.doctor.scratch_sweep import (
    Observation,
    ScratchSweep,
    scratch_sweep,
)
from lengen_hpc.cluster.failures import WRAPPER_ADVICE, Cause
from lengen_hpc.cluster.jobs import LOG_TAIL_LINES, Job
from lengen_hpc.cluster.lookup import most_relevant_log
from lengen_hpc.cluster.scratch import wait_for
from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.slurm.commands import check_output
from lengen_hpc.errors import InputError, LengenError
from lengen_hpc.formatting import format_value, printable
from lengen_hpc.gpu.setup_faults import SETUP_FAULTS
from lengen_hpc.spec.spec import LoadedSpec
from lengen_hpc.store.files import last_lines
from lengen_hpc.store.job_files import WRAPPER_DIED, job_log
from lengen_hpc.store.rehearsal_report import HELD_LOCK

# NFS can hide a new file for a minute.
SECONDS_TO_SEE_A_FILE = 90
LOG_LINES = 3
ADVICE: dict[Cause, str] = {
    "out of memory": "Raise resources.mem.",
    "out of GPU memory": "Lower micro_batch_size, or choose a larger GPU.",
    "timed out": "The trial job was too short for one training step and one evaluation.",
}


class _RehearsalEnded(Exception):  # noqa: N818  (it need not be an error)
    """Raised when the rehearsal cannot go on. `check` is the finding that says why."""

    def __init__(self, check: Check) -> None:
        self.check = check


class SweepRehearsal:
    """Submits one task in a temporary sweep, follows it to its end, and reports each step."""

    def __init__(self, root: Path, site: Site, loaded: LoadedSpec | None, timeout: float) -> None:
        """`timeout` is the longest time that one job may wait in the queue."""
        self._root, self._site, self._loaded, self._timeout = root, site, loaded, timeout
        self._params = costliest_task(loaded) if loaded else None
        self._forecast: Forecast | None = None
        self._scratch: ScratchSweep
        self._latest: Observation
        """The latest observation."""

    def run(self, report: Callable[[Iterable[Check]], None]) -> None:
        with (
            scratch_sweep(self._root) as self._scratch,
            (self._scratch.folder.path / HELD_LOCK).open("w") as lock,
        ):
            try:
                report(self._checks(_hold(lock)))
            except _RehearsalEnded as ending:
                report([ending.check])
            except InputError:
                raise
            except LengenError as error:
                report([Check("FAIL", "rehearsal", " ".join(str(error).splitlines()))])

    @property
    def spec_lines(self) -> str:
        """The YAML lines that are suggested for the spec, or "" if the task was not measured."""
        if self._forecast is None or self._latest.report is None:
            return ""
        return self._forecast.spec_lines(self._latest.report)

    def _checks(self, lock_error: str | None) -> Iterator[Check]:
        job_id = self._scratch.submit(self._loaded, self._params, self._site)
        yield Check("ok", "rehearsal", f"submitted as job {job_id}{self._swept_values()}")
        self._wait_for_task("node", lambda seen: bool(seen.report and seen.attempts))
        yield from self._check_node(lock_error)
        self._wait_for_task("task", lambda seen: bool(seen.report and seen.report.is_measured))
        yield from self._check_measurements()
        yield self._check_warning()
        yield from self._check_resume()
        if self._site.finishing_job:
            yield from self._check_finishing_job()

    def _swept_values(self) -> str:
        swept = self._loaded.spec.swept() if self._loaded else []
        values = self._params.description() if self._params else {}
        named = [f"{name}={format_value(values[name])}" for name in swept if name in values]
        return printable(f", with {' '.join(named)}") if named else ""

    def _check_node(self, lock_error: str | None) -> Iterator[Check]:
        report, host = self._latest.report, self._latest.attempts[-1].host
        assert report
        text = f"{host} has Python {report.python}"
        if report.torch:
            yield Check("ok", "node", f"{text} and torch {report.torch}")
        else:
            is_needed = self._loaded is None or self._loaded.study.chooses_device
            text += f", which cannot import torch: {report.torch_error}"
            yield Check("FAIL" if is_needed else "note", "node", text)
        if lock_error or not report.sees_lock:
            fault = lock_error or f"{host} does not see the file locks of this login node"
            yield Check("note", "locks", f"{fault}; submitting is safe without file locks")
        else:
            yield Check("ok", "locks", f"{host} sees this node's locks")
        if report.gpu_error:
            text = f"{report.gpu_error} This matters only if your program uses this same torch."
            yield Check("FAIL", "device", text)

    def _check_measurements(self) -> Iterator[Check]:
        report = self._latest.report
        if report and report.timing and self._loaded and self._params:
            yield Check("ok", "device", report.device)
            self._forecast = Forecast(self._loaded, self._site, self._params, report, report.timing)
            yield from self._forecast.checks()

    def _check_warning(self) -> Check:
        """Test that the task saves on the signal that SLURM sends before the time limit.

        The test does not wait for the limit, but sends the signal with scancel. The signal then
        reaches the task by the same route as a real warning.
        """
        index, status = len(self._latest.attempts) - 1, self._latest.status
        assert status.slot
        submission, job_id = status.slot.submission, str(status.job_id)
        if not self._latest.attempts[index].ending:  # A short job may have been warned already.
            check_output("scancel", "--signal=USR2", job_id, cluster=submission.cluster)

        def has_stopped(seen: Observation) -> bool:
            job = seen.status.job
            is_running = job is not None and (job.id, job.state) == (job_id, "RUNNING")
            has_saved_and_left = seen.attempts[index].ending is not None and not is_running
            return has_saved_and_left or len(seen.attempts) > index + 1 or not seen.status.is_alive

        seconds = min(self._timeout, SECONDS_TO_SEE_A_FILE)
        self._wait(has_stopped, seconds)
        entry = self._scratch.folder.entry(submission.number)
        log = last_lines(job_log(entry, job_id), LOG_TAIL_LINES)
        attempt = self._latest.attempts[index]
        if WRAPPER_DIED in log:
            fault = "the time warning (the signal SIGUSR2) killed the wrapper around Python"
        elif attempt.ending is None and self._latest.status.is_alive:
            fault = f"the time warning (the signal SIGUSR2) did not reach Python in {seconds:g} s"
        elif attempt.ending != "interrupted" or not attempt.saved_step:
            raise _RehearsalEnded(self._failure("time warning"))
        else:
            return Check("ok", "time warning", "the task got the signal, and saved")
        text = f"{fault}, so tasks would not save before their time limit. {WRAPPER_ADVICE}"
        raise _RehearsalEnded(Check("FAIL", "time warning", text))

    def _check_resume(self) -> Iterator[Check]:
        def has_ended(seen: Observation) -> bool:
            is_stranded = _awaits_retry(seen) and not seen.survey.has_finisher
            return is_stranded or _has_resumed(seen)

        self._wait_for_task("resume", has_ended)
        if not _has_resumed(self._latest):
            text = "the job did not requeue itself, and no finishing job has submitted it again"
            yield Check("note", "resume", f"{text}; a task longer than one job needs `resume`")
            return
        first, *_, last = self._latest.attempts
        if first.submission == last.submission:
            yield Check("ok", "resume", "the job requeued itself, and loaded its checkpoint")
        else:
            text = "the job did not requeue itself, so the finishing job submitted its task again"
            yield Check("note", "resume", f"{text}; the task resumed from its checkpoint")
        yield from self._check_speed_ups()

    def _check_speed_ups(self) -> Iterator[Check]:
        try:
            self._wait_for_task("speed-up", lambda seen: seen.status.state == "done")
        except _RehearsalEnded as ending:
            # The sweep needs no speed-up, so it is no failure if trying one kills the task.
            yield Check(
                "note",
                "speed-up",
                f"could not finish trying faster settings: {ending.check.text}",
            )
        if self._latest.report:
            yield from map(speed_up_check, self._latest.report.speed_ups)

    def _check_finishing_job(self) -> Iterator[Check]:
        def job_of(seen: Observation) -> Job | None:
            """Return the finishing job, or None if that job has already recorded its outcome."""
            return seen.survey.finisher.job if seen.survey.finisher else None

        def has_left_queue(seen: Observation) -> bool:
            job = job_of(seen)
            return job is None or job.state != "PENDING" or job.never_starts

        if not self._wait(has_left_queue, self._timeout):
            yield Check("note", "finishing", "the finishing job was still PENDING; raise --timeout")
            return
        if (job := job_of(self._latest)) and job.never_starts:
            yield Check("FAIL", "finishing", f"SLURM will never start the job ({job.reason})")
            return
        self._wait(lambda seen: not seen.survey.has_finisher)
        if (job := job_of(self._latest)) and job.state == "COMPLETED":
            self._wait(lambda seen: job_of(seen) is None, SECONDS_TO_SEE_A_FILE)
        finisher = self._latest.survey.finisher
        assert finisher
        if finisher.verdict is None:
            entry = self._scratch.folder.entry(finisher.entry.number)
            log = " / ".join(last_lines(job_log(entry, str(finisher.entry.job_id)), LOG_LINES))
            advice = (
                "The finishing job runs outside any container; to choose its Python, set "
                "finishing_python in the site profile."
            )
            yield Check("FAIL", "finishing", f"the job died: {log or 'it left no log'}. {advice}")
            return
        yield Check("ok", "finishing", "the job ran, and can make tables and figures")
        if problem := finisher.verdict.problem:
            advice = "so retries and held-back tasks need `resume`, or `submit --wait`"
            yield Check("note", "sbatch in jobs", f"{' '.join(problem.splitlines())}; {advice}")
        else:
            yield Check("ok", "sbatch in jobs", "allowed")

    def _wait(self, is_over: Callable[[Observation], bool], seconds: float = math.inf) -> bool:
        """Poll the sweep until `is_over` returns True, or until `seconds` have passed.

        Return the last answer of `is_over`. By default there is no timeout, and the wait is bounded
        only by the job's time limit.
        """

        def observe() -> bool:
            self._latest = self._scratch.observe()
            return is_over(self._latest)

        return wait_for(observe, seconds)

    def _wait_for_task(self, topic: str, is_reached: Callable[[Observation], bool]) -> None:
        """Wait until `is_reached` returns True.

        End the rehearsal if the task fails, or waits too long in the queue.
        """
        last_running = time.monotonic()

        def is_over(seen: Observation) -> bool:
            nonlocal last_running
            job, finisher = seen.status.job, seen.survey.finisher
            if _awaits_retry(seen) and finisher:
                job = finisher.job
            elif not seen.status.is_alive:
                return True
            if is_reached(seen) or job is None or not job.is_alive:
                return True
            if warning := seen.survey.blocked_warning:
                raise _RehearsalEnded(Check("FAIL", topic, warning))
            if job.state == "RUNNING":
                last_running = time.monotonic()
            elif time.monotonic() > last_running + self._timeout:
                state = f"{job.state} ({job.reason})" if job.reason else job.state
                raise _RehearsalEnded(
                    Check("note", topic, f"the job was still {state}; raise --timeout")
                )
            return False

        self._wait(is_over)
        failure = self._latest.status.failure
        if failure and failure.cause == "no result":
            self._wait(is_reached, min(self._timeout, SECONDS_TO_SEE_A_FILE))
        if not is_reached(self._latest):
            raise _RehearsalEnded(self._failure(topic))

    def _failure(self, topic: str) -> Check:
        """Return a finding that says why the task failed.

        The finding may quote the log, since the log is deleted when `doctor` ends.
        """
        status, sweep = self._latest.status, self._latest.survey.sweep
        failure = status.failure
        if failure is None:
            return Check("FAIL", topic, f"the rehearsal's job was {status.state}")
        if failure.cause in SETUP_FAULTS:
            return Check("FAIL", "device", str(failure))
        if failure.cause in ADVICE:
            return Check("FAIL", topic, f"{failure}. {ADVICE[failure.cause]}")
        if not failure.is_job_level:
            return Check("FAIL", topic, str(failure))
        log = most_relevant_log(sweep, status)
        lines = " / ".join(last_lines(log, LOG_LINES) if log else [])
        cause = lines or "it left no log; check that the nodes can reach the root folder"
        return Check("FAIL", topic, f"{failure}: {cause}")


def _has_resumed(seen: Observation) -> bool:
    return seen.report is not None and seen.report.has_resumed and len(seen.attempts) > 1


def _awaits_retry(seen: Observation) -> bool:
    """Return whether the task saved before its time limit, but its job was not requeued."""
    failure = seen.status.failure
    return failure is not None and failure.cause == "timed out" and failure.made_progress


def _hold(lock: TextIO) -> str | None:
    """Lock an open file for as long as it stays open. Return an error message, or None."""
    import fcntl  # Windows lacks it.

    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
    except OSError as error:
        return f"flock fails here ({error.strerror})"
    return None
