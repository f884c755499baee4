import numpy as np, os
from nearkin.search.engines.tree import *
from nearkin.search.engines.direct import DirectScan
from nearkin.search.engines.screened import ScreenedScan
from nearkin.search.metrics.estimates import Squares
from nearkin.search.stored import scattered
ALGORITHMS=("auto","kd_tree","ball_tree","brute")
def build_engine(algorithm, source, metric, threads):
    if algorithm=="auto": algorithm="kd_tree" if source.table.shape[1]<12 else "brute"
    if algorithm=="kd_tree": return KdTree(source,metric,threads)
    if algorithm=="ball_tree": return BallTree(source,metric,threads)
    from nearkin.search.engines.scores import codings_for
    c=codings_for(metric.gauge.estimator,1)[int(os.environ.get("CODE",0)):]
    st=source.store(scattered(len(source.table)),threads)
    return ScreenedScan(st,metric,c[0],threads) if c else DirectScan(st,metric,threads)
