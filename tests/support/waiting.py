import time

PATIENCE_SECONDS = 240


def wait_until(condition, pause=0.05):
    """Poll a condition. The time limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "what the test waited for never happened"
        time.sleep(pause)
