"""Any algorithmic problem, with the recipe of Huang et al., arXiv 2410.02140."""
