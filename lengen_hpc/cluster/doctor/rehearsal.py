"""Rehearsing a sweep: a task starts, is warned, saves and resumes; a finishing job follows."""

import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TextIO

from lengen_hpc.cluster.doctor.findings import Check
from lengen_hpc.cluster.doctor.forecast import Forecast, costliest_task, speed_up_check
from lengen_hpc.cluster.doctor.scratch_sweep import (
    Observation,
    ScratchSweep,
    scratch_sweep,
    wait_for,
)
from lengen_hpc.cluster.failures import WRAPPER_ADVICE, Cause
from lengen_hpc.cluster.lookup import most_relevant_log
from lengen_hpc.cluster.site import Site
from lengen_hpc.cluster.slurm.commands import check_output
from lengen_hpc.errors import InputError, LengenError
from lengen_hpc.formatting import format_value, printable
from lengen_hpc.gpu.setup_faults import SETUP_FAULTS
from lengen_hpc.spec.spec import LoadedSpec
from lengen_hpc.store.files import last_lines
from lengen_hpc.store.job_files import WRAPPER_DIED, job_log
from lengen_hpc.store.journal import Submission
from lengen_hpc.store.rehearsal_report import HELD_LOCK

# A task reacts within a second, but NFS can hide its files for a minute.
SECONDS_TO_SAVE = 90
LOG_LINES = 3
ADVICE: dict[Cause, str] = {
    "out of memory": "Raise resources.mem.",
    "out of GPU memory": "Lower micro_batch_size, or choose a larger GPU.",
    "timed out": "One step and one scoring do not fit into the rehearsal's job.",
}


class _Ended(Exception):  # noqa: N818  (it need not be an error)
    """The rehearsal cannot go on, for the reason that its check gives."""

    def __init__(self, check: Check) -> None:
        self.check = check


class SweepRehearsal:
    def __init__(self, root: Path, site: Site, loaded: LoadedSpec | None, timeout: float) -> None:
        """`timeout` is the longest time that one job may wait in the queue."""
        self._root, self._site, self._loaded, self._timeout = root, site, loaded, timeout
        self._params = costliest_task(loaded) if loaded else None
        self._forecast: Forecast | None = None
        self._scratch: ScratchSweep
        self._seen: Observation
        """The latest observation."""

    def run(self, report: Callable[[Iterable[Check]], None]) -> None:
        with (
            scratch_sweep(self._root) as self._scratch,
            (self._scratch.folder.path / HELD_LOCK).open("w") as lock,
        ):
            try:
                report(self._checks(_hold(lock)))
            except _Ended as ending:
                report([ending.check])
            except InputError:
                raise
            except LengenError as error:
                report([Check("FAIL", "rehearsal", " ".join(str(error).splitlines()))])

    @property
    def spec_lines(self) -> str:
        """What to change in the spec, if the task has been measured."""
        if self._forecast is None or self._seen.report is None:
            return ""
        return self._forecast.spec_lines(self._seen.report.speed_ups)

    def _checks(self, lock_error: str | None) -> Iterator[Check]:
        job_id = self._scratch.submit(self._loaded, self._params, self._site)
        yield Check("ok", "rehearsal", f"submitted as job {job_id}{self._swept_values()}")
        self._wait_in_queue("node", "the rehearsal's job")
        self._wait(lambda seen: seen.report is not None or not seen.status.is_alive)
        if self._seen.report is None:
            raise _Ended(self._failure("node"))
        yield from self._check_node(lock_error)
        yield from self._check_task()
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
        report, host = self._seen.report, self._seen.attempts[-1].host
        assert report
        text = f"{host} has Python {report.python}"
        if report.torch:
            yield Check("ok", "node", f"{text} and torch {report.torch}")
        else:
            is_needed = self._loaded is None or self._loaded.study.chooses_device
            text += f", which cannot import torch: {report.torch_error}"
            yield Check("FAIL" if is_needed else "note", "node", text)
        if lock_error or not report.sees_lock:
            fault = lock_error or f"{host} does not see this node's locks"
            yield Check("note", "locks", f"{fault}; submitting is safe without them")
        else:
            yield Check("ok", "locks", f"{host} sees this node's locks")
        if report.gpu_error:
            text = f"{report.gpu_error} This matters only if your program uses that torch."
            yield Check("FAIL", "device", text)

    def _check_task(self) -> Iterator[Check]:
        def is_measured(seen: Observation) -> bool:
            return seen.report is not None and seen.report.progress != "started"

        self._wait(lambda seen: is_measured(seen) or not seen.status.is_alive)
        if not is_measured(self._seen):
            failure = self._seen.status.failure
            is_setup_fault = failure is not None and failure.cause in SETUP_FAULTS
            raise _Ended(self._failure("device" if is_setup_fault else "task"))
        report = self._seen.report
        if report and report.timing and self._loaded and self._params:
            yield Check("ok", "device", report.device)
            self._forecast = Forecast(self._loaded, self._site, self._params, report, report.timing)
            yield from self._forecast.checks()

    def _check_warning(self) -> Check:
        """Have SLURM send now what it would send before the time limit, and by the same route."""
        first = next(
            each for each in self._seen.survey.journal.entries if isinstance(each, Submission)
        )
        job_id = str(first.job_id)
        if not self._seen.attempts[0].ending:  # A short job may have had its real warning.
            check_output("scancel", "--signal=USR2", job_id, cluster=first.cluster)

        def is_over(seen: Observation) -> bool:
            job = seen.status.job
            return len(seen.attempts) > 1 or not job or (job.id, job.state) != (job_id, "RUNNING")

        seconds = min(self._timeout, SECONDS_TO_SAVE)
        self._wait(is_over, seconds)
        log = last_lines(job_log(self._scratch.folder.entry(first.number), job_id), 20)
        attempt = self._seen.attempts[0]
        if WRAPPER_DIED in log:
            fault = "the time warning (the signal SIGUSR2) killed the wrapper around Python"
        elif attempt.ending is None and self._seen.status.is_alive:
            fault = f"the time warning (the signal SIGUSR2) did not reach Python in {seconds:g} s"
        elif attempt.ending != "interrupted" or not attempt.saved_step:
            raise _Ended(self._failure("time warning"))
        else:
            return Check("ok", "time warning", "the task got it, and saved")
        text = f"{fault}, so tasks would not save before their time limit. {WRAPPER_ADVICE}"
        raise _Ended(Check("FAIL", "time warning", text))

    def _check_resume(self) -> Iterator[Check]:
        def is_left_to_finisher(seen: Observation) -> bool:
            return seen.status.state == "failed" and len(seen.attempts) == 1

        def is_resubmitted(seen: Observation) -> bool:
            return not is_left_to_finisher(seen) or not seen.survey.has_finisher

        self._wait(lambda seen: len(seen.attempts) > 1 or seen.status.state != "running")
        if not self._wait(is_resubmitted, self._timeout) or is_left_to_finisher(self._seen):
            text = "the job did not requeue itself, and no finishing job has submitted it again"
            yield Check(
                "note", "resume", f"{text}; a task that is longer than a job needs `resume`"
            )
            return
        self._wait_in_queue("resume", "the job that resumes")
        self._wait(lambda seen: not seen.status.is_alive)
        if self._seen.status.state != "done" or self._seen.report is None:
            raise _Ended(self._failure("resume"))
        first, *_, last = self._seen.attempts
        if first.submission == last.submission:
            yield Check("ok", "resume", "the job requeued itself, and went on from the save")
        else:
            text = "the job did not requeue itself, so the finishing job submitted its task again"
            yield Check("note", "resume", f"{text}, which went on from the save")
        yield from map(speed_up_check, self._seen.report.speed_ups)

    def _check_finishing_job(self) -> Iterator[Check]:
        def state(seen: Observation) -> str | None:
            finisher = seen.survey.finisher
            return finisher.job.state if finisher and finisher.job and finisher.is_alive else None

        if not self._wait(lambda seen: state(seen) != "PENDING", self._timeout):
            yield Check("note", "finishing", "the finishing job was still PENDING; raise --timeout")
            return
        self._wait(lambda seen: state(seen) is None)
        finisher = self._seen.survey.finisher
        assert finisher
        if finisher.verdict is None:
            entry = self._scratch.folder.entry(finisher.entry.number)
            log = " / ".join(last_lines(job_log(entry, str(finisher.entry.job_id)), LOG_LINES))
            advice = (
                "It runs outside any container; the profile's finishing_python sets its Python."
            )
            yield Check("FAIL", "finishing", f"the job died: {log or 'it left no log'}. {advice}")
            return
        yield Check("ok", "finishing", "the job ran, and has the report's libraries")
        if problem := finisher.verdict.problem:
            advice = "so retries and held-back tasks need `resume`, or `submit --wait`"
            yield Check("note", "sbatch in jobs", f"{' '.join(problem.splitlines())}; {advice}")
        else:
            yield Check("ok", "sbatch in jobs", "allowed")

    def _wait(self, is_over: Callable[[Observation], bool], seconds: float = math.inf) -> bool:
        """Observe until `is_over` holds. With no `seconds`, a job's time limit ends the wait."""

        def observe() -> bool:
            self._seen = self._scratch.observe()
            return is_over(self._seen)

        return wait_for(observe, seconds)

    def _wait_in_queue(self, topic: str, name: str) -> None:
        def has_left_queue(seen: Observation) -> bool:
            job = seen.status.job
            return not seen.status.is_alive or not job or job.state == "RUNNING" or job.never_starts

        has_started = self._wait(has_left_queue, self._timeout)
        if warning := self._seen.survey.blocked_warning:
            raise _Ended(Check("FAIL", topic, warning))
        if not has_started and (job := self._seen.status.job):
            state = f"{job.state} ({job.reason})" if job.reason else job.state
            raise _Ended(Check("note", topic, f"{name} was still {state}; raise --timeout"))

    def _failure(self, topic: str) -> Check:
        """Describe how the task has failed, with its log's last lines: the log is not kept."""
        status, sweep = self._seen.status, self._seen.survey.sweep
        failure = status.failure
        if failure is None:
            return Check("FAIL", topic, f"the rehearsal's job was {status.state}")
        if failure.cause in ADVICE:
            return Check("FAIL", topic, f"{failure}. {ADVICE[failure.cause]}")
        if not failure.is_job_level:
            return Check("FAIL", topic, str(failure))
        log = most_relevant_log(sweep, status)
        lines = " / ".join(last_lines(log, LOG_LINES) if log else [])
        cause = lines or "it left no log, so the nodes may not see the root"
        return Check("FAIL", topic, f"{failure}: {cause}")


def _hold(lock: TextIO) -> str | None:
    """Lock a file until it is closed, or return why that fails."""
    import fcntl  # Windows lacks it.

    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
    except OSError as error:
        return f"flock fails here ({error.strerror})"
    return None
