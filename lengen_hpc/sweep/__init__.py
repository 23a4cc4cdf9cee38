"""The study interface: `Study`, `Params`, components, and functions and commands as studies."""
