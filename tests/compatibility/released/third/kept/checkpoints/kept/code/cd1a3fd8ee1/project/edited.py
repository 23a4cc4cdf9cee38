def run(seed: int):
    return {"x": 1 + seed}
