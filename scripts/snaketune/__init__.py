"""How good does a model get as you give it more data? The package has no public Python API."""

__version__ = "0.1.0"
