"""Verdicts: whether one method is significantly better than another, over several problems.

A method is one combination of the parameters of `compare --by`, and a problem is one combination
of the parameters of `--across`.
"""
