"""Tables that are worked on a part at a time, on this machine's cores or on a Dask cluster."""
