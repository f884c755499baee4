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
    c=os.environ.get("CODE","int8")
    if isinstance(metric.gauge.estimator,Squares) and c!="none":
        return ScreenedScan(source.store(scattered(len(source.table)),threads),metric,getattr(np,c),threads)
    return DirectScan(source,metric,threads)
