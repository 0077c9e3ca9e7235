"""Compare a model with something that is no second model: a module, a function, saved outputs or another runtime."""
