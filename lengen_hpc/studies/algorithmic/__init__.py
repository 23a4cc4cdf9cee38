"""The study that trains on any algorithmic problem, as Huang et al. do (arXiv 2410.02140)."""
