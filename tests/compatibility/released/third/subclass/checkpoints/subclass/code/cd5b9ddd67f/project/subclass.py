from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.studies.sorting.study import SortingStudy


class OwnParams(SortingParams):
    dropout: float = 0.25
    init_from: str = "scratch"


class OwnStudy(SortingStudy):
    params_class = OwnParams

    def figures(self, runs):
        return ()
