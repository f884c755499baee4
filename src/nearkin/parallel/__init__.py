"""The thread pool, and the locks and BLAS limits that stay right under threads and forks."""

from nearkin.parallel.blas import one_blas_thread
from nearkin.parallel.locks import ForkSafeLock, hold_across_forks
from nearkin.parallel.pool import block_slices, check_n_jobs, run_tasks, thread_count
