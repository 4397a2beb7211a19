# The bank example on a Dask cluster. To try it on one machine, start these beside `kedro run`:
#   dask scheduler --host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0
#   dask worker tcp://127.0.0.1:8786 --host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 \
#     --nworkers 2 --nthreads 1
# Every worker needs Bottomline installed, with its `dask` extra.

search:
  scheduler: tcp://127.0.0.1:8786
  n_iter: 64
  lag: 8 # Trials under way at once. About half the number of workers keeps them all busy.
