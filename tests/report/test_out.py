"""`--out` replaces a file by what is recorded of it, and never by what the file looks like."""

import json

import pytest

from lengen_hpc.errors import InputError
from lengen_hpc.report.out import write_cross_table, write_verdict
from lengen_hpc.store.folder import CHECKPOINTS, OUT_FILES
from lengen_hpc.store.out_files import read_out_files


def test_a_command_replaces_its_own_unedited_file_and_no_other(tmp_path):
    out = tmp_path / "table.txt"
    write_cross_table("0.5", out, tmp_path)
    write_cross_table("0.6", out, tmp_path)
    with pytest.raises(InputError, match="would replace"):
        write_verdict("better", out, tmp_path)
    out.write_text("0.60")
    with pytest.raises(InputError, match="would replace"):
        write_cross_table("0.7", out, tmp_path)
    assert out.read_text() == "0.60"


def test_a_file_recorded_without_a_hash_is_replaced_only_by_the_same_text(tmp_path):
    out = tmp_path / "table.txt"
    out.write_text("0.5")
    (tmp_path / CHECKPOINTS).mkdir()
    record = {"format": 1, "paths": ["other.txt", "table.txt"]}
    (tmp_path / CHECKPOINTS / OUT_FILES).write_text(json.dumps(record))
    with pytest.raises(InputError, match="would replace"):
        write_cross_table("0.6", out, tmp_path)
    write_cross_table("0.5", out, tmp_path)
    write_cross_table("0.6", out, tmp_path)
    assert read_out_files(tmp_path) == {out, tmp_path / "other.txt"}
