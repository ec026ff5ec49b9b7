"""Finding room for many pods at once. All but `effort` import numpy, so import them only when a plan is made."""
