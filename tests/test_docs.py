import re

import pytest

from lengen_hpc.sweep.loader import built_in_studies, load_study
from project import REPOSITORY

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("[a-z]*/*.md")]


@pytest.mark.parametrize("study", built_in_studies())
def test_every_parameter_is_documented(study):
    pages = "".join((REPOSITORY / f"docs/{stem}.md").read_text() for stem in (study, "training"))
    names = load_study(study).params_class.model_fields
    assert [name for name in names if f"`{name}`" not in pages] == []


def test_the_example_spec_has_the_tasks_that_its_page_says(load):
    example = re.search(r"```yaml\n(.*?)```", (REPOSITORY / "docs/spec.md").read_text(), re.DOTALL)
    assert len(load(example[1]).tasks) == 20


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in anchors
