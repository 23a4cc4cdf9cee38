"""The pretrained study: whether a language model that is shown, or tuned on, short examples of a
problem solves long ones.
"""
