"""A drain of nodes, played on paper.

`facts` is what is known of the cluster, `drainers` how each program drains, `play` the drain itself,
and `outcome` what is said of it.
"""
