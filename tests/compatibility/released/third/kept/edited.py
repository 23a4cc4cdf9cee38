def run(seed: int):
    return {"x": 10 + seed}
