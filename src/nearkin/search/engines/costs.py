def direct_scan(metric, rows, axes, k): return rows*axes*.05+k*100
def screened_scan(metric, rows, axes, b, k): return rows*axes*b*.003+k*1000
def tree(metric, visits, axes, k): return visits*axes*.3+k*30
def usual_visits(rows, axes, k): return min(rows, (k+20)*2.0**min(axes,40))
def patience(metric, rows, axes, k): return 20*k+300+rows//30
def worst_case(metric, rows, columns): return rows*(columns+20)*1.
