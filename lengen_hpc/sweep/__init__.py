"""What a study is made of: `Study`, `Params`, and support for a user's functions and commands."""
