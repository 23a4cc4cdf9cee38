"""A spec's `outputs`: the files of a paper, each with the command of ours that makes it."""

import re
from pathlib import Path

from lengen_hpc.spec.document import ErrorList, Origin, Scalar, Section, entries_of, is_blank
from lengen_hpc.spec.inheritance import read_chain

OUTPUTS = "outputs"
INDEX = "index.json"
"""The file beside the outputs that lists them."""
FILE_NAME = re.compile(r"\w[\w.+ -]{0,99}\.\w+")


def read_outputs(document: Section, errors: ErrorList) -> dict[str, tuple[str, Origin]]:
    """Return each output's command, and where it was written, by the output's file name."""
    outputs = {}
    for name, node in entries_of(document.get(OUTPUTS), OUTPUTS, errors).items():
        if name.lower() == INDEX:
            errors.add(node.origin, f"outputs.{name} is the list of the outputs; rename the file")
        elif not FILE_NAME.fullmatch(name):
            message = f"outputs has {name!r}, which is no plain file name such as table1.tex"
            errors.add(node.origin, message)
        elif not isinstance(node, Scalar) or is_blank(node):
            errors.add(node.origin, f"outputs.{name} takes one command, such as `table --rows lr`")
        else:
            outputs[name] = node.text, node.origin
    return outputs


def outputs_in(path: Path) -> dict[str, str]:
    """Read only the outputs of a spec file, so that an edit applies without a new `submit`."""
    errors = ErrorList()
    chain = [document for document in read_chain(path, ErrorList()) if OUTPUTS in document.entries]
    outputs = read_outputs(chain[-1], errors) if chain else {}
    errors.raise_any()
    return {name: command for name, (command, _) in outputs.items()}
