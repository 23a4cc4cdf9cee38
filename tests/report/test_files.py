import csv

import pandas as pd

from lengen_hpc.report.tables.export import write_table


def test_no_cell_runs_as_a_spreadsheet_formula(tmp_path):
    cells = ["=1+1", "+a", "-a", "@a", "-0.5", "None", 'a,"b"']
    with write_table(pd.DataFrame({"text": cells, "number": -1}), tmp_path, "table").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["text"] for row in rows] == ["'=1+1", "'+a", "'-a", "'@a", "-0.5", "None", 'a,"b"']
    assert {row["number"] for row in rows} == {"-1"}
