"""The decimal addition study, which follows Zhou et al., arXiv 2402.09371."""
