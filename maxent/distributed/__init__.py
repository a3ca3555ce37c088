"""Training and prediction on a Dask cluster. Dask is imported only for Dask inputs."""
