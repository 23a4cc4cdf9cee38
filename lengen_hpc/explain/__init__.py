"""`lengen explain`: measuring where a trained model fails, and trying remedies on it."""
