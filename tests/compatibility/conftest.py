import os
import sys
from pathlib import Path

# The recorders are scripts too, so they are imported by their plain names.
sys.path.insert(0, str(Path(__file__).parent))

# Before the library reads it: no test may reach the Hub.
os.environ["HF_HUB_OFFLINE"] = "1"
