import pytest
from hypothesis import given
from hypothesis import strategies as st

from lengen_hpc.studies.sorting.names import CheckpointName, group_folder, parse_checkpoint_name
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.studies.sorting.study import SortingStudy

SIZES = st.integers(2, 10**6)
NUMBERS = ("vocab_n", "n_embd", "n_heads", "n_layers", "train_max_k", "test_min_k", "test_max_k")
PARAMS = st.builds(
    SortingParams,
    **dict.fromkeys((*NUMBERS, "train_min_k"), SIZES),
    **dict.fromkeys(("use_mlp", "use_layernorm", "allow_duplicates"), st.booleans()),
    regime=st.sampled_from(["mix", "curriculum", "fixed"]),
    position=st.sampled_from(["none", "learned"]),
    norm_type=st.sampled_from([None, "layernorm", "rmsnorm"]),
    qk_norm=st.sampled_from(["none", "layernorm", "rmsnorm"]),
    attention_gate=st.sampled_from(["none", "head", "element"]),
)
FINAL = "Final_N128_d128_H1_L1_npos1_mlp0_ln1_lenmix_trainK4to4_testK17to32_nodup1_iters40000.pt"


@given(PARAMS, st.sampled_from(["Final", "Checkpoint"]), SIZES)
def test_a_name_parses_back_to_its_fields(params, prefix, step):
    name = CheckpointName.of(params, prefix, step)
    parsed = parse_checkpoint_name(str(name))
    assert parsed == name
    for field in (*NUMBERS, "use_mlp", "use_layernorm"):
        assert getattr(parsed, field) == getattr(params, field)
    assert parsed.distinct is not params.allow_duplicates
    assert parsed.without_pos is (params.position == "none")


@pytest.mark.parametrize(
    ("regime", "lengths"),
    [
        ("fixed", "lenmix_trainK4to4"),
        ("mix", "lenmix_trainK2to4"),
        ("curriculum", "lencurriculum_trainK2to4"),
    ],
)
def test_names_are_the_published_ones(regime, lengths):
    params = SortingParams(n_layers=1, use_mlp=False, regime=regime, train_max_k=4)
    expected = FINAL.replace("lenmix_trainK4to4", lengths)
    assert str(CheckpointName.of(params, "Final", 40_000)) == expected


@pytest.mark.parametrize(
    ("changes", "part"),
    [
        ({"norm_type": "layernorm"}, "ln1_lenmix_trainK2to16"),
        ({"block": "geglu"}, "ln1_lenmix_trainK2to16"),
        ({"norm_type": "rmsnorm", "use_layernorm": False}, "ln0_lenmix_trainK2to16"),
        ({"norm_type": "rmsnorm"}, "ln1_normrmsnorm_qkn0_qkrms0_gate0_gateelem0_lenmix_trainK"),
        ({"qk_norm": "layernorm", "attention_gate": "head"}, "_qkn1_qkrms0_gate1_gateelem0_"),
        ({"qk_norm": "rmsnorm", "attention_gate": "element"}, "_qkn1_qkrms1_gate0_gateelem1_"),
        (
            {"train_k_choices": [25, 50], "use_layernorm": False},
            "ln0_normnone_qkn0_qkrms0_gate0_gateelem0_lenmix_trainChoices25-50_trainK25to50_testK",
        ),
        ({"model": "lstm", "n_layers": 7}, "Final_N128_modellstm_lenmix_trainK2to16_testK"),
    ],
)
def test_a_name_takes_another_form_only_for_what_the_short_one_cannot_say(changes, part):
    name = CheckpointName.of(SortingParams(**changes), "Final", 40_000)
    assert part in str(name)
    assert parse_checkpoint_name(str(name)) == name


def test_only_a_long_name_is_decoded_into_more_keys():
    options = "_normrmsnorm_qkn1_qkrms0_gate0_gateelem1_lenmix_trainChoices2-4"
    short, long = map(
        SortingStudy().read_checkpoint_name, (FINAL, FINAL.replace("_lenmix", options))
    )
    assert len(short) == 15
    assert long == short | {
        **{"norm_type": "rmsnorm", "qk_norm": "layernorm", "attention_gate": "element"},
        "train_k_choices": (2, 4),
    }


@pytest.mark.parametrize("name", ["", "model.pt", f"{FINAL}.bak", FINAL.replace("mlp0", "mlp2")])
def test_any_other_name_does_not_parse(name):
    assert parse_checkpoint_name(name) is None


@pytest.mark.parametrize(
    ("use_layernorm", "regime", "folder"),
    [
        (True, "mix", "with_layernorm/dynamic/len_gen_k8"),
        (True, "fixed", "with_layernorm/fixed/len_gen_single_k8"),
        (False, "curriculum", "without_layernorm/dynamic/len_gen_no_ln_k8"),
        (False, "fixed", "without_layernorm/fixed/len_gen_single_no_ln_k8"),
    ],
)
def test_folders_are_the_published_ones(use_layernorm, regime, folder):
    params = SortingParams(use_layernorm=use_layernorm, regime=regime, train_max_k=8)
    assert str(group_folder(params)) == folder
