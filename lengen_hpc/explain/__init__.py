"""`lengen explain`: finding the lengths at which a trained model fails, and testing remedies."""
