"""`--out` replaces a file by what is recorded of it, and never by what the file looks like."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lengen_hpc.errors import InputError
from lengen_hpc.report.out import write_cross_table, write_verdict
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


def test_a_file_that_is_not_on_record_is_replaced_only_by_the_same_text(tmp_path):
    out = tmp_path / "table.txt"
    out.write_text("0.5")
    with pytest.raises(InputError, match="would replace"):
        write_cross_table("0.6", out, tmp_path)
    write_cross_table("0.5", out, tmp_path)
    write_cross_table("0.6", out, tmp_path)
    assert read_out_files(tmp_path) == {out}


def test_commands_that_run_at_once_are_all_recorded(tmp_path):
    paths = [tmp_path / f"table{number}.txt" for number in range(16)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda path: write_cross_table("0.5", path, tmp_path), paths))
    assert read_out_files(tmp_path) == set(paths)
