"""Code that the benchmarks import. Every file directly in `benchmarks/` is a script to run."""
