"""Turns claims on devices and volumes into plain resources, so that the fit need not know of them.

A copy of each node has what it offers among its `allocatable`, and a copy of each pod what it asks
for as `overhead`. Read `inventory` first, then `devices` and `volumes`.
"""
