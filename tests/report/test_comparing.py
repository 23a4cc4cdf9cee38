import json

import numpy as np
import pytest
from scipy import stats

from finished_runs import made_up_runs
from lengen_hpc import api
from lengen_hpc.errors import InputError, LengenWarning

PLAIN = """\
n_layers,use_mlp,length_mode,lr,mean_gen_em,std_gen_em,n_runs
1,0,mix,0.0001,0.9017,0.0355,4
2,1,fixed,0.0001,0.0070,0.0100,3
"""
GERMAN = PLAIN.replace(",", ";").replace(".", ",")
THROUGH_A_SPREADSHEET = {
    "semicolons and decimal commas": GERMAN.encode(),
    "BOM and CRLF": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "booleans": PLAIN.replace(",0,", ",FALSE,").replace(",1,", ",TRUE,").encode(),
    "title and empty rows": f"Résumé, final;;\n\n{GERMAN};;;;;;\n\n".encode("cp1252"),
    "UTF-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "quoted decimal commas": PLAIN.replace("0.9017", '"0,9017"').encode(),
    "percent and exponents": PLAIN.replace("0.9017", "90.17%").replace("0.0001", "1E-04").encode(),
    "capitals in the header": PLAIN.replace(PLAIN.split()[0], PLAIN.split()[0].upper()).encode(),
    "an empty first column": "".join(f";{line}\n" for line in GERMAN.split()).encode(),
}


@pytest.fixture
def compare(tmp_path):
    def compare(a, b, **options):
        for name, content in (("a.csv", a), ("b.csv", b)):
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        return api.compare(tmp_path / "a.csv", tmp_path / "b.csv", **options)

    return compare


def cell(scores):
    return f"mean_y,std_y,n_runs\n{np.mean(scores)},{np.std(scores)},{len(scores)}"


@pytest.mark.parametrize("content", THROUGH_A_SPREADSHEET.values(), ids=THROUGH_A_SPREADSHEET)
def test_a_table_that_has_been_through_a_spreadsheet_equals_itself(compare, content):
    found = compare(PLAIN, content)
    assert list(found.table["difference"]) == pytest.approx([0, 0])
    assert (list(found.table["n_b"]), found.only_in_b, found.differing) == ([4, 3], 0, 0)


def test_the_test_is_welchs_on_the_runs_behind_each_side(compare):
    a, b = [0.90, 0.91, 0.95], [0.80, 0.84, 0.85, 0.89, 0.82]
    (row,) = compare(cell(a), cell(b)).table.itertuples()
    assert row.p == pytest.approx(stats.ttest_ind(a, b, equal_var=False).pvalue)
    assert (row.verdict, compare(cell(b), cell(a)).table["verdict"][0]) == ("A higher", "A lower")


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ([0.5, 0.7], [0.7, 0.9], "within spread"),
        ([0.5, 0.7] * 9, [0.7, 0.9] * 9, "A lower"),
        ([0.9], [0.5, 0.51, 0.52], "A higher"),
        ([0.53], [0.5, 0.51, 0.52], "within spread"),
        ([0.9], [0.1], "too few runs"),
        ([0, 0], [0, 0], "within spread"),
        ([1, 1], [0, 0], "A higher"),
    ],
)
def test_the_verdict_depends_on_each_sides_runs(compare, a, b, verdict):
    assert compare(cell(a), cell(b)).table["verdict"][0] == verdict


def test_a_row_with_no_mean_is_named_and_left_out(compare):
    with pytest.warns(LengenWarning, match="at line 3, which is not compared"):
        assert compare(PLAIN, PLAIN.replace("0.0070", "")).only_in_a == 1


def test_text_that_looks_like_a_number_is_not_merged_with_it(compare):
    table = "label,mean_y,std_y,n_runs\n1e5,1,0,2\n100000,2,0,2\nNA,3,0,2\n'=x,4,0,2"
    assert list(compare(table, table).table["label"]) == ["1e5", "100000", "NA", "=x"]


@pytest.mark.parametrize(
    ("b", "complaint"),
    [
        ("a,b\n1,2", "includes n_runs"),
        (b"\x89PNG\r\n\x00\x00", "has no row of column names"),
        (PLAIN.replace("0.0070", "#DIV/0!"), 'b.csv:3: mean_gen_em cannot be "#DIV/0!"'),
        (PLAIN.replace(",4\n", ",0\n"), 'b.csv:2: n_runs cannot be "0"'),
        (PLAIN.replace("0.0355", "0,0355"), "b.csv:2: this row has more cells"),
        (PLAIN + PLAIN.split()[1], "b.csv:4: an earlier row"),
        (PLAIN.replace("gen_em", "y"), "share no columns mean_METRIC and std_METRIC"),
        (PLAIN.replace("0.0001", "0.1"), "have no cell in common"),
        (PLAIN.split()[0], "have no cell in common"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(compare, b, complaint):
    with pytest.raises(InputError) as error:
        compare(PLAIN, b)
    assert complaint in str(error.value)


def test_a_sweep_is_held_against_a_table_and_against_another_sweep(project, load):
    def make(name, text, unfinished=None):
        def outcome_of(params):
            return None if params.seed == unfinished else ({"gen_em": params.seed / 100}, {})

        made_up_runs(project.path, load(f"study: sorting\n{text}", name=name), outcome_of)

    make("ours", "params: {use_mlp: no}\ngrid: {n_layers: [1, 2], seed: [1, 2, 3]}")
    make("rates", "params: {use_mlp: no}\ngrid: {lr: [1e-3, 1e-4], seed: [1, 2, 3]}", unfinished=3)
    (project.path / "published.csv").write_text(GERMAN)
    found = json.loads(project.run("compare", "ours", "published.csv", "--json").stdout)
    (only,) = found.pop("cells")
    assert found == {"metric": "gen_em", "only_in_a": 1, "only_in_b": 1}
    assert (only["n_layers"], only["n_a"], only["verdict"]) == ("1", 3, "A lower")

    with pytest.warns(LengenWarning, match='"rates" lacks 2 runs'):
        both = api.compare("ours", "rates", root=project.path)
    assert both.table[["n_layers", "lr", "n_b"]].to_numpy().tolist() == [["2", "0.0001", 2]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_label_is_the_same_in_every_encoding(compare, encoding):
    text = "label,mean_y,std_y,n_runs\nnaïve €,1,0,3\n"
    assert compare(text, text.encode(encoding)).table["label"].tolist() == ["naïve €"]
