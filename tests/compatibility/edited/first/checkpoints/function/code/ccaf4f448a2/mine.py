import helper


def run(seed: int, a: int):
    return {"x": helper.X}
