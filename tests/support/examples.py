"""The examples in the docs that are whole files, each named in its first line."""

import re

from project import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
EXAMPLES = {
    name: text
    for page in PAGES
    for name, text in re.findall(r"```\w+\n# (\w+\.(?:py|yaml))\n(.*?)```", page.read_text(), re.S)
}
