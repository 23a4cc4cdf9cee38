"""Running a script as if torch and numpy were the only installed libraries."""

HIDDEN = ["matplotlib", "pandas", "psutil", "pydantic", "pytest", "rich", "submitit", "yaml"]
PROGRAM = f"""
import os, runpy, sys
sys.modules.update(dict.fromkeys({HIDDEN}))
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""
TORCH_ALONE = ("-c", PROGRAM)
"""The flags to give Python before the script's path."""
