"""Running on Dask workers. Nothing here is imported by a run without `cluster=`."""
