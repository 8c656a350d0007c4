"""A study's trainings are jobs, which run in this process, in local processes or on a Dask cluster."""
