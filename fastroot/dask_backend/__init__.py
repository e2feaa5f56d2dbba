"""The entry points on Dask. Each Dask task uses one thread, and is a pure function of the seed."""
