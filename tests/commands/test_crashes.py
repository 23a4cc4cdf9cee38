"""A task fails if a Python process crashes after reporting a metric.

That holds even if the shell script that started the process exits with 0.
"""

import pytest

pytestmark = pytest.mark.slow

PROGRAMS = {
    "raises.py": "print('x 1'); raise RuntimeError('in epoch 2')",
    "killed.py": "import os; print('x 1'); os.kill(os.getpid(), 9)",
    "logs.py": "import sys; open(sys.argv[1] + '/metrics.json', 'w').write('{\"y\": 1}'); 1 / 0",
    "fine.py": "import traceback; print('x 2')\ntry: 1 / 0\nexcept: traceback.print_exc()",
    "plot.py": "import no_such_library",
    "driver.py": "import subprocess; subprocess.getoutput('python raises.py'); print('x 2')",
}
SCRIPTS = {
    "python raises.py; echo finished": "RuntimeError: in epoch 2",
    "python raises.py 2>&1 | cat": "RuntimeError: in epoch 2",
    "python raises.py > out 2>&1; head -1 out": "RuntimeError: in epoch 2",
    "PYTHONPATH=. python raises.py || true": "RuntimeError: in epoch 2",
    "python -S raises.py; true": "RuntimeError: in epoch 2",
    "python killed.py; true": "Killed",
    "python logs.py $1; echo x 1": "ZeroDivisionError",
    "python fine.py; python plot.py; true": None,
    "python plot.py; python fine.py": None,
    "python driver.py; true": None,
}


def test_a_crash_counts_only_in_a_process_that_reported_a_metric(project):
    project.add_programs("cat", "head")
    for name, text in PROGRAMS.items():
        project.write(name, text)
    for number, text in enumerate(SCRIPTS):
        project.write(f"{number}.sh", text)
    keys = {"grid": {"n": list(range(len(SCRIPTS)))}, "metrics": {"x": "^x (.+)"}}
    project.run("submit", project.spec("mine", None, command="bash {n}.sh {dir}", **keys), status=1)
    for (script, expected), cause in zip(SCRIPTS.items(), project.causes("mine"), strict=True):
        assert expected in str(cause) if expected else cause is None, script
