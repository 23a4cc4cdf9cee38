import os

from lengen_hpc.studies.addition.params import AdditionParams
from lengen_hpc.studies.addition.study import AdditionStudy
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.studies.sorting.study import SortingStudy


class FittingParams(AdditionParams):
    dropout: float = 0.1
    regime: str = "fixed"


class Fitting(AdditionStudy):
    params_class = FittingParams

    def figures(self, runs):
        return ()


class ClashingParams(SortingParams):
    model: str = "big"
    qk_norm: bool = True
    precision: int = 3


class Clashing(SortingStudy):
    params_class = ClashingParams

    def figures(self, runs):
        return ()

    def recipe(self, params, workspace):
        from lengen_hpc.studies.sorting.run import SortingRecipe

        def sharpen(module, inputs, logits):
            if "FAIL" in os.environ and len(list(workspace.folder.glob("resume_*"))) > 1:
                raise RuntimeError("it fails halfway")
            return params.precision * logits

        class Recipe(SortingRecipe):
            def build_model(self):
                model = super().build_model()
                model.register_forward_hook(sharpen)
                return model

        return Recipe(params, workspace)
