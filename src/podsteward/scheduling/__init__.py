"""Where pods fit, as kube-scheduler would place them. It knows no queue, and does no I/O.

Read `requests`, `nodes` and `pool` first, then `fit`, and `simulation` for what-if questions.
"""
